"""The threads that share a kernel's work, and the native code by which they do."""

from __future__ import annotations

import ctypes
import os
import threading

import numpy as np
import threadpoolctl

from tensorfuse.backend.llvm.assembly import words
from tensorfuse.codegen.kernels.frames import HEADER, RESERVED
from tensorfuse.cores import threads_asked

#: The words of ``bases`` that have the status of a share that has failed, and the pool's address.
FAILURE, POOL = RESERVED - 2, RESERVED - 1
_SPINS = 300_000  # a thread looks for work this often, which is about a tenth of a millisecond, before it sleeps
_MOST_THREADS = 256
_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"
_START = 30  # the pool's word for the function that starts a thread
_UNBORN = 2  # a worker's first word is this, or 1 while it sleeps
# Words of the pool. Those that threads fight over have a cache line each.
_BUSY, _LEFT, _FINISHED, _JOB, _ENTRY, _WORKERS = 0, 8, 16, 24, 31, 32
_TAKEN = _WORKERS + 4 * _MOST_THREADS  # a byte for each share


def _giving_way(count: str, then: str) -> str:
    """Now and then a thread that spins gives way, in case the one that has work has no core."""
    return f"""%low = and i64 %{count}, 16383
  %due = icmp eq i64 %low, 16383
  br i1 %due, label %give, label %{then}
give:
  %yielded = call i32 @{_YIELD}()
  br label %{then}"""


CODE = f"""
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @{_YIELD}()
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

define i64 @launch(ptr %call, ptr %bases) nounwind {{
  %status = tail call i64 @spread(ptr %call, ptr %bases, i1 false)
  ret i64 %status
}}

define i64 @share(ptr %call, ptr %bases) nounwind {{
  %status = tail call i64 @spread(ptr %call, ptr %bases, i1 true)
  ret i64 %status
}}

; The caller takes shares too, so it never waits for a thread that has not begun one.
; Each thread gets several, in case one of them is late.
define internal i64 @spread(ptr %call, ptr %bases, i1 %polls) noinline nounwind {{
entry:
  {words("call", 0, "*kernel", "count", "pieces")}
  %several = icmp sgt i64 %pieces, 1
  br i1 %several, label %company, label %alone
alone:
  %frame = getelementptr i64, ptr %call, i64 {HEADER}
  %status = tail call i64 %kernel(ptr %frame, ptr %bases, i64 0, i64 %count)
  ret i64 %status
company:
  {words("bases", POOL, "*pool")}
  {words("pool", _WORKERS, "workers")}
  %any = icmp sgt i64 %workers, 0
  br i1 %any, label %take, label %alone
take:
  %was = atomicrmw xchg ptr %pool, i64 1 acquire
  %free = icmp eq i64 %was, 0
  br i1 %free, label %publish, label %alone
publish:
  %threads = add i64 %workers, 1
  %most = mul i64 %threads, 4
  %few = icmp slt i64 %pieces, %most
  %shares = select i1 %few, i64 %pieces, i64 %most
  {words("pool", _JOB, "job", "memory", "parts")}
  store i64 %shares, ptr %parts.at
  %left = getelementptr i64, ptr %pool, i64 {_LEFT}
  %finished = getelementptr i64, ptr %pool, i64 {_FINISHED}
  store ptr %call, ptr %job.at
  store ptr %bases, ptr %memory.at
  %taken = getelementptr i64, ptr %pool, i64 {_TAKEN}
  call void @llvm.memset.p0.i64(ptr %taken, i8 0, i64 %shares, i1 false)
  store atomic i64 0, ptr %finished monotonic, align 8
  store atomic i64 %shares, ptr %left seq_cst, align 8
  br label %each
each:
  %k = phi i64 [0, %publish], [%k.next, %ask], [%k.next, %wake], [%k.next, %start]
  %k.next = add i64 %k, 1
  %more = icmp slt i64 %k, %workers
  br i1 %more, label %ask, label %work
ask:
  %worker = getelementptr [4 x i64], ptr %workers.at, i64 %k.next
  %slept = atomicrmw xchg ptr %worker, i64 0 seq_cst
  switch i64 %slept, label %each [i64 1, label %wake  i64 {_UNBORN}, label %start]
start:
  {words("pool", _START, "*starter", "*body")}
  %thread = call i64 %starter(ptr %body, ptr %worker)
  br label %each
wake:
  {words("worker", 1, "*lock")}
  call void @PyThread_release_lock(ptr %lock)
  br label %each
work:
  call void @help(ptr %pool, i64 0)
  br label %wait
wait:
  %waited = phi i64 [0, %work], [%longer, %due.to.look], [0, %look]
  %done = load atomic i64, ptr %finished acquire, align 8
  %all = icmp eq i64 %done, %shares
  br i1 %all, label %end, label %idle
idle:
  %longer = add i64 %waited, 1
  {_giving_way("longer", "due.to.look")}
due.to.look:
  %long = icmp sgt i64 %waited, {10 * _SPINS}
  %looks = and i1 %long, %polls
  br i1 %looks, label %look, label %wait
look:
  %ignored = call i64 @poll(ptr %bases)
  br label %wait
end:
  %failure = getelementptr i64, ptr %bases, i64 {FAILURE}
  %outcome = load atomic i64, ptr %failure monotonic, align 8
  store atomic i64 0, ptr %pool release, align 8
  ret i64 %outcome
}}

; A job cannot end while one of its shares is claimed, so only then are its words safe to read.
; A thread looks first in a stretch of its own, which it has in its cache from the last job or has fetched ahead.
define internal void @help(ptr %pool, i64 %number) nounwind {{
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
  br i1 %won, label %claimed, label %look
claimed:
  {words("pool", _JOB, "*call", "*bases", "shares")}
  {words("pool", _WORKERS, "workers")}
  %threads = add i64 %workers, 1
  %scaled = mul i64 %number, %shares
  %home = udiv i64 %scaled, %threads
  br label %search
search:
  %tried = phi i64 [%home, %claimed], [%next, %search]
  %k = urem i64 %tried, %shares
  %next = add i64 %k, 1
  %byte = add i64 %k, {8 * _TAKEN}
  %flag = getelementptr i8, ptr %pool, i64 %byte
  %is.taken = atomicrmw xchg ptr %flag, i8 1 monotonic
  %is.free = icmp eq i8 %is.taken, 0
  br i1 %is.free, label %share, label %search
share:
  {words("call", 0, "*kernel", "count")}
  %frame = getelementptr i64, ptr %call, i64 {HEADER}
  %before = mul i64 %count, %k
  %after = add i64 %before, %count
  %start = sdiv i64 %before, %shares
  %stop = sdiv i64 %after, %shares
  %failure = getelementptr i64, ptr %bases, i64 {FAILURE}
  %so.far = load atomic i64, ptr %failure monotonic, align 8
  %wanted = icmp eq i64 %so.far, 0
  br i1 %wanted, label %work, label %count.it
work:
  %status = call i64 %kernel(ptr %frame, ptr %bases, i64 %start, i64 %stop)
  %fine = icmp eq i64 %status, 0
  br i1 %fine, label %count.it, label %report
report:
  %earlier = atomicrmw max ptr %failure, i64 %status monotonic
  br label %count.it
count.it:
  %old = atomicrmw add ptr %finished, i64 1 release
  br label %look
end:
  ret void
}}

; A worker's words say whether it sleeps, its lock, the pool, and its number.
define void @worker(ptr %worker) nounwind {{
entry:
  {words("worker", 1, "*lock", "*pool", "number")}
  %left = getelementptr i64, ptr %pool, i64 {_LEFT}
  br label %look
look:
  %spins = phi i64 [{_SPINS}, %entry], [0, %work], [%more, %again], [%more, %give], [0, %sleep]
  %n = load atomic i64, ptr %left monotonic, align 8
  %some = icmp sgt i64 %n, 0
  br i1 %some, label %work, label %idle
work:
  call void @help(ptr %pool, i64 %number)
  br label %look
idle:
  %more = add i64 %spins, 1
  %patient = icmp slt i64 %spins, {_SPINS}
  br i1 %patient, label %again, label %sleep
again:
  {_giving_way("spins", "look")}
sleep:
  store atomic i64 1, ptr %worker seq_cst, align 8
  %woken = call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
}}
"""

#: The workers never end, so neither may this memory: it is not Python's to free at exit.
_MEMORY = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("PyMem_RawCalloc", ctypes.pythonapi))
_LENGTH = _TAKEN + 4 * _MOST_THREADS // 8
pool = np.ctypeslib.as_array((ctypes.c_int64 * _LENGTH).from_address(_MEMORY(_LENGTH, 8)))
_starting = threading.Lock()


_limit, _prepared = min(threads_asked(), _MOST_THREADS), 0


def threads() -> int:
    return _limit


def start_workers(worker: int) -> None:
    """``worker`` is the address of that function. Each thread begins when there is first work for it."""
    global _prepared
    if pool[_WORKERS] + 1 == _limit and pool[_ENTRY]:
        return
    api, word = ctypes.pythonapi, ctypes.c_void_p
    with _starting:
        pool[_START], pool[_ENTRY] = ctypes.cast(api.PyThread_start_new_thread, word).value, worker
        for k in range(_prepared + 1, _limit):
            lock, at = ctypes.PYFUNCTYPE(word)(("PyThread_allocate_lock", api))(), _WORKERS + 4 * k
            ctypes.PYFUNCTYPE(ctypes.c_int, word, ctypes.c_int)(("PyThread_acquire_lock", api))(lock, 1)
            pool[at : at + 4] = _UNBORN, lock, pool.ctypes.data, k
            _prepared = k
        pool[_WORKERS] = _limit - 1


class _Controller(threadpoolctl.LibController):
    """Lets ``threadpool_limits`` reach the pool. Workers beyond the limit are not woken."""

    user_api = internal_api = "tensorfuse"
    filename_prefixes = ("libllvmlite", "llvmlite")

    def get_num_threads(self) -> int:
        return _limit

    def set_num_threads(self, num_threads: int) -> None:
        global _limit
        _limit = min(max(num_threads, 1), _MOST_THREADS)
        if worker := int(pool[_ENTRY]):
            start_workers(worker)

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)


def _after_fork() -> None:
    global _starting, _prepared
    _starting, _prepared, worker = threading.Lock(), 0, int(pool[_ENTRY])
    pool[:] = 0
    if worker:
        start_workers(worker)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
