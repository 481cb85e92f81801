"""The native code that runs a table, and the threads that help it.

A table is 64-bit words: the number of the call's arrays; the number of buffers; for each, the array that it lies in
and its offset there (or -1 and its address); then the instructions. Each of those is its own function, the address of
the next one, and operands. ``bases``, at the start of the arena, has the address of each buffer.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from tensorfuse.backend.code_cache import CodeCache
from tensorfuse.backend.llvm import jit

DONE, FAILED, SCATTERED, INTERRUPTED = range(4)
RESERVED = 4  # the first words of ``bases``: the work since signals were last looked at, and a handler's exception
_PATIENCE = 50_000_000  # that work, which is some tens of milliseconds
_SPINS = 300_000  # a thread looks for work this often, which is about a tenth of a millisecond, before it sleeps
_MOST_THREADS = 256
# Words of the pool. Those that threads fight over have a cache line each.
_BUSY, _LEFT, _FINISHED, _JOB, _WORKERS = 0, 8, 16, 24, 32
# Offsets in Python's objects. NumPy keeps these fields of an array where they are.
_ITEMS, _DATA, _FLAGS = tuple.__basicsize__, object.__basicsize__, object.__basicsize__ + 48
_DENSE_AND_ALIGNED = 0x101


def _words(base: str, first: int, *names: str) -> str:
    """Statements that load consecutive words. A name that starts with * is a pointer."""
    return "\n".join(
        f"%{name.lstrip('*')}.at = getelementptr i64, ptr %{base}, i64 {first + k}\n"
        f"%{name.lstrip('*')} = load {'ptr' if name[0] == '*' else 'i64'}, ptr %{name.lstrip('*')}.at"
        for k, name in enumerate(names)
    )


def _base(name: str, slot: str) -> str:
    return f"%{name}.at = getelementptr ptr, ptr %bases, i64 %{slot}\n%{name} = load ptr, ptr %{name}.at"


def _instruction(name: str, *operands: str) -> str:
    return f"define ptr @ENTRY{name}(ptr %pc, ptr %bases, ptr %pool) nounwind {{\n{_words('pc', 1, '*next', *operands)}"


def _status(status: int) -> str:
    return f"ptr inttoptr (i64 {status} to ptr)"


_CODE = f"""
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)

define i64 @ENTRYrun(ptr %arrays) nounwind {{
entry:
  %items = getelementptr i8, ptr %arrays, i64 {_ITEMS}
  {_words("items", 0, "*words", "*threads")}
  %objects = getelementptr ptr, ptr %items, i64 2
  %table = call ptr @data(ptr %words)
  %pool = call ptr @data(ptr %threads)
  {_words("table", 0, "count", "buffers")}
  br label %check
check:
  %i = phi i64 [0, %entry], [%i.next, %checked]
  %object.at = getelementptr ptr, ptr %objects, i64 %i
  %object = load ptr, ptr %object.at
  %flags.at = getelementptr i8, ptr %object, i64 {_FLAGS}
  %flags = load i32, ptr %flags.at
  %masked = and i32 %flags, {_DENSE_AND_ALIGNED}
  %dense = icmp eq i32 %masked, {_DENSE_AND_ALIGNED}
  br i1 %dense, label %checked, label %scattered
scattered:
  ret i64 {SCATTERED}
checked:
  %i.next = add i64 %i, 1
  %more = icmp slt i64 %i.next, %count
  br i1 %more, label %check, label %ready
ready:
  %arena = load ptr, ptr %objects
  %bases = call ptr @data(ptr %arena)
  store i64 0, ptr %bases
  %first = getelementptr i64, ptr %table, i64 2
  br label %places
places:
  %k = phi i64 [0, %ready], [%k.next, %placed]
  %place = phi ptr [%first, %ready], [%place.next, %placed]
  %left = icmp slt i64 %k, %buffers
  br i1 %left, label %which, label %step
which:
  {_words("place", 0, "source", "offset")}
  %absolute = icmp slt i64 %source, 0
  br i1 %absolute, label %placed, label %inside
inside:
  %owner.at = getelementptr ptr, ptr %objects, i64 %source
  %owner = load ptr, ptr %owner.at
  %memory = call ptr @data(ptr %owner)
  br label %placed
placed:
  %start = phi ptr [null, %which], [%memory, %inside]
  %number = ptrtoint ptr %start to i64
  %address = add i64 %number, %offset
  %slot = add i64 %k, {RESERVED}
  %slot.at = getelementptr i64, ptr %bases, i64 %slot
  store i64 %address, ptr %slot.at
  %k.next = add i64 %k, 1
  %place.next = getelementptr i64, ptr %place, i64 2
  br label %places
step:
  %pc = phi ptr [%place, %places], [%next, %step]
  %instruction = load ptr, ptr %pc
  %next = call ptr %instruction(ptr %pc, ptr %bases, ptr %pool)
  %status = ptrtoint ptr %next to i64
  %ended = icmp ule i64 %status, {INTERRUPTED}
  br i1 %ended, label %end, label %step
end:
  ret i64 %status
}}

define internal ptr @data(ptr %array) nounwind {{
  %field = getelementptr i8, ptr %array, i64 {_DATA}
  %data = load ptr, ptr %field
  ret ptr %data
}}

{_instruction("finish")}
  ret ptr null
}}

{_instruction("jump")}
  ret ptr %next
}}

{_instruction("serial", "*kernel", "count")}
  %frame = getelementptr i64, ptr %pc, i64 5
  call void %kernel(ptr %frame, ptr %bases, i64 0, i64 %count)
  ret ptr %next
}}

{_instruction("branch", "*otherwise", "slot")}
  {_base("condition", "slot")}
  %byte = load i8, ptr %condition
  %true = icmp ne i8 %byte, 0
  %chosen = select i1 %true, ptr %next, ptr %otherwise
  ret ptr %chosen
}}

{_instruction("set", "slot", "value")}
  {_base("counter", "slot")}
  store i64 %value, ptr %counter
  ret ptr %next
}}

{_instruction("swap", "one", "other")}
  {_base("a", "one")}
  {_base("b", "other")}
  store ptr %a, ptr %b.at
  store ptr %b, ptr %a.at
  ret ptr %next
}}

{_instruction("repeat", "*top", "slot", "step", "stop", "cost")}
  {_base("counter", "slot")}
  %old = load i64, ptr %counter
  %new = add i64 %old, %step
  store i64 %new, ptr %counter
  %last = icmp eq i64 %new, %stop
  %chosen = select i1 %last, ptr %next, ptr %top
  {_words("bases", 0, "work", "kind", "error", "trace")}
  %total = add i64 %work, %cost
  store i64 %total, ptr %bases
  %due = icmp sgt i64 %total, {_PATIENCE}
  br i1 %due, label %look, label %go
look:
  store i64 0, ptr %bases
  %state = call i32 @PyGILState_Ensure()
  %raised = call i32 @PyErr_CheckSignals()
  call void @PyErr_Fetch(ptr %kind.at, ptr %error.at, ptr %trace.at)
  call void @PyGILState_Release(i32 %state)
  %quiet = icmp eq i32 %raised, 0
  br i1 %quiet, label %go, label %leave
leave:
  ret {_status(INTERRUPTED)}
go:
  ret ptr %chosen
}}

; The caller takes shares too, so it never waits for a thread that has not begun one.
{_instruction("parallel", "*kernel", "count", "shares")}
  %was = atomicrmw xchg ptr %pool, i64 1 acquire
  %free = icmp eq i64 %was, 0
  br i1 %free, label %publish, label %alone
alone:
  %after = call ptr @ENTRYserial(ptr %pc, ptr %bases, ptr %pool)
  ret ptr %after
publish:
  {_words("pool", _JOB, "job", "memory")}
  {_words("pool", _WORKERS, "workers")}
  %left = getelementptr i64, ptr %pool, i64 {_LEFT}
  %finished = getelementptr i64, ptr %pool, i64 {_FINISHED}
  store ptr %pc, ptr %job.at
  store ptr %bases, ptr %memory.at
  store atomic i64 0, ptr %finished monotonic, align 8
  store atomic i64 %shares, ptr %left seq_cst, align 8
  br label %each
each:
  %k = phi i64 [0, %publish], [%k.next, %ask], [%k.next, %wake]
  %k.next = add i64 %k, 1
  %more = icmp slt i64 %k, %workers
  br i1 %more, label %ask, label %work
ask:
  %worker = getelementptr [4 x i64], ptr %workers.at, i64 %k.next
  %slept = atomicrmw xchg ptr %worker, i64 0 seq_cst
  %asleep = icmp ne i64 %slept, 0
  br i1 %asleep, label %wake, label %each
wake:
  {_words("worker", 1, "*lock")}
  call void @PyThread_release_lock(ptr %lock)
  br label %each
work:
  call void @help(ptr %pool)
  br label %wait
wait:
  %done = load atomic i64, ptr %finished acquire, align 8
  %all = icmp eq i64 %done, %shares
  br i1 %all, label %end, label %wait
end:
  store atomic i64 0, ptr %pool release, align 8
  ret ptr %next
}}

; A job cannot end while one of its shares is claimed, so only then are its words safe to read.
define internal void @help(ptr %pool) nounwind {{
  %left = getelementptr i64, ptr %pool, i64 {_LEFT}
  %finished = getelementptr i64, ptr %pool, i64 {_FINISHED}
  br label %look
look:
  %n = load atomic i64, ptr %left monotonic, align 8
  %some = icmp sgt i64 %n, 0
  br i1 %some, label %claim, label %end
claim:
  %fewer = sub i64 %n, 1
  %try = cmpxchg ptr %left, i64 %n, i64 %fewer acquire monotonic
  %won = extractvalue {{i64, i1}} %try, 1
  br i1 %won, label %share, label %look
share:
  {_words("pool", _JOB, "*pc", "*bases")}
  {_words("pc", 2, "*kernel", "count", "shares")}
  %frame = getelementptr i64, ptr %pc, i64 5
  %k = sub i64 %shares, %n
  %before = mul i64 %count, %k
  %after = add i64 %before, %count
  %start = sdiv i64 %before, %shares
  %stop = sdiv i64 %after, %shares
  call void %kernel(ptr %frame, ptr %bases, i64 %start, i64 %stop)
  %old = atomicrmw add ptr %finished, i64 1 release
  br label %look
end:
  ret void
}}

; A worker's words say whether it sleeps, its lock, and the pool.
define void @ENTRYworker(ptr %worker) nounwind {{
entry:
  {_words("worker", 1, "*lock", "*pool")}
  %left = getelementptr i64, ptr %pool, i64 {_LEFT}
  br label %look
look:
  %spins = phi i64 [{_SPINS}, %entry], [0, %work], [%more, %idle], [0, %sleep]
  %n = load atomic i64, ptr %left monotonic, align 8
  %some = icmp sgt i64 %n, 0
  br i1 %some, label %work, label %idle
work:
  call void @help(ptr %pool)
  br label %look
idle:
  %more = add i64 %spins, 1
  %patient = icmp slt i64 %spins, {_SPINS}
  br i1 %patient, label %look, label %sleep
sleep:
  store atomic i64 1, ptr %worker seq_cst, align 8
  %woken = call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
}}
"""

#: The workers never end, so neither may this memory: it is not Python's to free at exit.
_MEMORY = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("PyMem_RawCalloc", ctypes.pythonapi))
_LENGTH = _WORKERS + 4 * _MOST_THREADS
pool = np.ctypeslib.as_array((ctypes.c_int64 * _LENGTH).from_address(_MEMORY(_LENGTH, 8)))
_starting = threading.Lock()


_ENTRIES = [f"ENTRY{name}" for name in "run finish jump serial branch set swap repeat parallel worker".split()]
_loaded: list[jit.Code] = []  # for good, since the workers run it


def load(disk: CodeCache | None) -> jit.Code:
    if not _loaded:
        _loaded.append(jit.load(_CODE, disk, _ENTRIES))
    return _loaded[0]


def instruction(name: str) -> int:
    return load(None).addresses[f"ENTRY{name}"]


@cache
def runner() -> Callable[[tuple[object, ...]], int]:
    """It takes the table, the pool and the call's arrays, gives up the GIL, and returns a status."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object)(instruction("run"))


def raise_again(arena: np.typing.NDArray[np.uint8]) -> None:
    """The exception that a signal's handler raised inside a loop."""
    restore = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))
    restore(*arena[8:32].view("int64").tolist())


@cache
def threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(int(asked) if asked.isdecimal() and int(asked) else cores, _MOST_THREADS)


def shares(most: int) -> int:
    """Into how many parts to cut some work. Each thread gets several, in case one of them is late."""
    if most < 2 or threads() == 1:
        return 1
    _start_workers()
    return min(most, 4 * threads())


def _start_workers() -> None:
    api, word = ctypes.pythonapi, ctypes.c_void_p
    with _starting:
        for k in range(int(pool[_WORKERS]) + 1, threads()):
            lock, at = ctypes.PYFUNCTYPE(word)(("PyThread_allocate_lock", api))(), _WORKERS + 4 * k
            ctypes.PYFUNCTYPE(ctypes.c_int, word, ctypes.c_int)(("PyThread_acquire_lock", api))(lock, 1)
            pool[at : at + 3] = 0, lock, pool.ctypes.data
            start = ctypes.PYFUNCTYPE(ctypes.c_ulong, word, word)(("PyThread_start_new_thread", api))
            start(instruction("worker"), pool.ctypes.data + 8 * at)
            pool[_WORKERS] = k


def _after_fork() -> None:
    global _starting
    _starting, had_workers = threading.Lock(), bool(pool[_WORKERS])
    pool[:] = 0
    if had_workers:
        _start_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
