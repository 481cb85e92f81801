"""Makes a program that disagrees smaller."""

import copy
import re
import time

from tests.fuzz.judge import verdict
from tests.fuzz.programs import NAME, known


def shrink(p, backend, first, seconds=25):
    word, end = (
        first.split()[:1] + first.split()[1:2] * first.startswith(("crash", "raised")),
        time.process_time() + seconds,
    )

    def statements(body):
        for s in body:
            yield s
            for b in s[2] if len(s) > 2 else ():
                yield from statements(b[1])

    def changes():
        for flag in ("second", "rop", "derive"):
            if getattr(p, flag) and (flag != "derive" or "sgd" not in p.updates.values()):
                yield lambda q, flag=flag: setattr(q, flag, False)
        for x in p.updates:
            yield lambda q, x=x: q.updates.pop(x, None)
        for group in ("outputs", "terms"):
            for x in getattr(p, group):
                yield (
                    lambda q, x=x, group=group: (
                        x in getattr(q, group)
                        and len(getattr(q, group)) > (group == "terms")
                        and getattr(q, group).remove(x)
                    )
                )
        for i, s in reversed(list(enumerate(statements(p.body)))):
            v = p.types[s[0][0]]
            if len(s[0]) == 1 and not NAME.fullmatch(s[1]) and re.search(rf"\b{v.name},? =", p.text()[0]):
                for x in dict.fromkeys(NAME.findall(s[1])):
                    if p.types[x][1:] == v[1:]:
                        yield lambda q, i=i, x=x: list(statements(q.body))[i].__setitem__(1, x)
                if known(v.dims):
                    yield lambda q, i=i, v=v: list(statements(q.body))[i].__setitem__(
                        1, q.input(v.dims, v.bound, "arg").name
                    )
        for x in p.text()[1]:
            yield lambda q, x=x: q.skip_wrt.add(x)

    for _ in range(2):
        for change in list(changes()):
            q = copy.deepcopy(p)
            change(q)
            if time.process_time() < end and (q.text(), q.skip_wrt, q.second, q.rop) != (
                p.text(),
                p.skip_wrt,
                p.second,
                p.rop,
            ):
                found = verdict(q, backend)
                if found and found.split()[: len(word)] == word:
                    p, first = q, found
    return p, first
