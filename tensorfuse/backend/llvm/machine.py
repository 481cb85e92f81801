"""The native code that makes a call, and the routines that the compiler's code relies on.

A table is 64-bit words: the numbers of the call's arrays, of buffers, and of those buffers that grow; for each buffer,
the array that it lies in and its offset there (or -1 and its address); then the parts, each as ``launch`` takes it;
and 0. ``bases``, at the start of the arena, gets the address of each buffer.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from tensorfuse.backend.code_cache import CodeCache
from tensorfuse.backend.llvm import jit, threads
from tensorfuse.backend.llvm.assembly import words
from tensorfuse.codegen.kernels.frames import HEADER, INTERRUPTED, NO_MEMORY, RESERVED, SCATTERED, Routine
from tensorfuse.ops.evaluate import CheckFailed

# Offsets in Python's objects. NumPy keeps these fields of an array where they are.
_ITEMS, _DATA, _FLAGS = tuple.__basicsize__, object.__basicsize__, object.__basicsize__ + 48
_DENSE_AND_ALIGNED = 0x101
_ONE_ARGUMENT = 8  # METH_O
_FRONT = 64  # bytes before a growing buffer, which hold its capacity

_CODE = f"""
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_DecRef(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyMem_RawMalloc(i64)
declare void @PyMem_RawFree(ptr)
{threads.CODE}
; A function of Python's, which takes one argument.
define ptr @call(ptr %module, ptr %arrays) nounwind {{
  %thread = call ptr @PyEval_SaveThread()
  %status = call i64 @run(ptr %arrays)
  call void @PyEval_RestoreThread(ptr %thread)
  %result = call ptr @PyLong_FromLongLong(i64 %status)
  ret ptr %result
}}

define internal i64 @run(ptr %arrays) nounwind {{
entry:
  %items = getelementptr i8, ptr %arrays, i64 {_ITEMS}
  {words("items", 0, "*words", "*threads")}
  %objects = getelementptr ptr, ptr %items, i64 2
  %table = call ptr @data(ptr %words)
  %pool = call ptr @data(ptr %threads)
  {words("table", 0, "count", "buffers", "growing")}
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
  %failure = getelementptr i64, ptr %bases, i64 {threads.FAILURE}
  store i64 0, ptr %failure
  %pool.at = getelementptr ptr, ptr %bases, i64 {threads.POOL}
  store ptr %pool, ptr %pool.at
  %first = getelementptr i64, ptr %table, i64 3
  br label %places
places:
  %k = phi i64 [0, %ready], [%k.next, %placed]
  %place = phi ptr [%first, %ready], [%place.next, %placed]
  %left = icmp slt i64 %k, %buffers
  br i1 %left, label %which, label %step
which:
  {words("place", 0, "source", "offset")}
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
  %call = phi ptr [%place, %places], [%following, %part]
  %kernel = load ptr, ptr %call
  %over = icmp eq ptr %kernel, null
  br i1 %over, label %end, label %part
part:
  %outcome = call i64 @launch(ptr %call, ptr %bases)
  {words("call", HEADER - 1, "length")}
  %frame = getelementptr i64, ptr %call, i64 {HEADER}
  %following = getelementptr i64, ptr %frame, i64 %length
  %well = icmp eq i64 %outcome, 0
  br i1 %well, label %step, label %end
end:
  %status = phi i64 [0, %step], [%outcome, %part]
  %addresses = getelementptr ptr, ptr %bases, i64 {RESERVED}
  call void @release(ptr %addresses, i64 %growing)
  ret i64 %status
}}

define internal ptr @data(ptr %array) nounwind {{
  %field = getelementptr i8, ptr %array, i64 {_DATA}
  %data = load ptr, ptr %field
  ret ptr %data
}}

; The exception is left in ``bases``, and the call's other threads see that it has failed.
define internal i64 @raised(ptr %bases, i1 %failed, i32 %state) nounwind {{
  %failure = getelementptr i64, ptr %bases, i64 {threads.FAILURE}
  br i1 %failed, label %keep, label %end
keep:
  {words("bases", 1, "kind", "error", "trace")}
  call void @PyErr_Fetch(ptr %kind.at, ptr %error.at, ptr %trace.at)
  %earlier = atomicrmw max ptr %failure, i64 {INTERRUPTED} monotonic
  br label %end
end:
  call void @PyGILState_Release(i32 %state)
  %status = load atomic i64, ptr %failure monotonic, align 8
  ret i64 %status
}}

define i64 @poll(ptr %bases) nounwind {{
  %state = call i32 @PyGILState_Ensure()
  %outcome = call i32 @PyErr_CheckSignals()
  %failed = icmp ne i32 %outcome, 0
  %status = call i64 @raised(ptr %bases, i1 %failed, i32 %state)
  ret i64 %status
}}

define i64 @host(ptr %function, ptr %frame, i64 %start, i64 %stop, ptr %bases) nounwind {{
  %format = alloca [4 x i8]
  store [4 x i8] c"nnn\\00", ptr %format
  %state = call i32 @PyGILState_Ensure()
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
    ptr %function, ptr %format, ptr %frame, i64 %start, i64 %stop)
  call void @Py_DecRef(ptr %result)
  %failed = icmp eq ptr %result, null
  %status = call i64 @raised(ptr %bases, i1 %failed, i32 %state)
  ret i64 %status
}}

define void @release(ptr %places, i64 %count) nounwind {{
entry:
  br label %each
each:
  %k = phi i64 [0, %entry], [%k.next, %free]
  %left = icmp slt i64 %k, %count
  br i1 %left, label %free, label %end
free:
  %place = getelementptr ptr, ptr %places, i64 %k
  %old = load ptr, ptr %place
  %none = icmp eq ptr %old, null
  %front = getelementptr i8, ptr %old, i64 -{_FRONT}
  %block = select i1 %none, ptr null, ptr %front
  call void @PyMem_RawFree(ptr %block)
  store ptr null, ptr %place
  %k.next = add i64 %k, 1
  br label %each
end:
  ret void
}}

; It takes half as much again, so that a buffer that keeps growing is seldom moved.
define i64 @reserve(ptr %place, i64 %bytes) nounwind {{
entry:
  %old = load ptr, ptr %place
  %none = icmp eq ptr %old, null
  br i1 %none, label %grow, label %measure
measure:
  %front = getelementptr i8, ptr %old, i64 -{_FRONT}
  %capacity = load i64, ptr %front
  %fits = icmp ule i64 %bytes, %capacity
  br i1 %fits, label %done, label %grow
grow:
  call void @release(ptr %place, i64 1)
  %half = lshr i64 %bytes, 1
  %room = add i64 %bytes, %half
  %total = add i64 %room, {_FRONT}
  %block = call ptr @PyMem_RawMalloc(i64 %total)
  %refused = icmp eq ptr %block, null
  br i1 %refused, label %failed, label %keep
failed:
  ret i64 {NO_MEMORY}
keep:
  store i64 %room, ptr %block
  %new = getelementptr i8, ptr %block, i64 {_FRONT}
  store ptr %new, ptr %place
  br label %done
done:
  ret i64 0
}}
"""

_ENTRIES = ("call", "launch", "share", "poll", "host", "reserve", "release", "worker")
_loaded: list[jit.Code] = []  # for good, since the workers run it


def load(disk: CodeCache | None) -> jit.Code:
    if not _loaded:
        _loaded.append(jit.load(_CODE, lambda: jit.target().compile(_CODE), disk, _ENTRIES))
    return _loaded[0]


@cache
def address(routine: Routine) -> int:
    return load(None).addresses[routine.name]


@cache
def runner() -> Callable[[tuple[object, ...]], int]:
    """It takes the table, the pool and the call's arrays, gives up the GIL, and returns a status."""
    # Its definition must outlive every use, so it is in memory that is never freed. ctypes would take a microsecond.
    word, api = ctypes.c_void_p, ctypes.pythonapi
    memory = ctypes.PYFUNCTYPE(word, ctypes.c_size_t, ctypes.c_size_t)(("PyMem_RawCalloc", api))(5, 8)
    name = int.from_bytes(b"run", "little")
    fields = [memory + 32, address(Routine("machine", "call")), _ONE_ARGUMENT, 0, name]
    (ctypes.c_int64 * 5).from_address(memory)[:] = fields
    return ctypes.PYFUNCTYPE(ctypes.py_object, word, word, word)(("PyCFunction_NewEx", api))(memory, None, None)


def raise_for(status: int, arena: np.typing.NDArray[np.uint8]) -> None:
    if status == INTERRUPTED:  # by an exception of a signal's handler, or of a primitive on the host
        restore = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))
        restore(*arena[8:32].view("int64").tolist())
    if status == NO_MEMORY:
        raise MemoryError("There is not enough memory for an array whose length is computed inside a loop or a branch.")
    if status:
        raise CheckFailed
