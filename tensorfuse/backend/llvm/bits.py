"""NumPy's two usual bit generators, on states as ``ops.generators`` packs them."""

from __future__ import annotations

from tensorfuse.backend.code_cache import CodeCache
from tensorfuse.backend.llvm import jit
from tensorfuse.backend.llvm.assembly import words
from tensorfuse.codegen.ir import Effort

# A congruential step on 128 bits, whose halves are joined and rotated. Half of a draw may be left for ``next32``.
_PCG64 = f"""
declare i64 @llvm.fshr.i64(i64, i64, i64)

define i64 @next64(ptr %state) nounwind {{
  %number.at = getelementptr i64, ptr %state, i64 4
  %old = load i128, ptr %number.at, align 8
  %increment.at = getelementptr i64, ptr %state, i64 2
  %increment = load i128, ptr %increment.at, align 8
  %product = mul i128 %old, {0x2360ED051FC65DA44385DF649FCCF645}
  %new = add i128 %product, %increment
  store i128 %new, ptr %number.at, align 8
  %top = lshr i128 %new, 64
  %high = trunc i128 %top to i64
  %low = trunc i128 %new to i64
  %mixed = xor i64 %high, %low
  %turns = lshr i64 %high, 58
  %result = call i64 @llvm.fshr.i64(i64 %mixed, i64 %mixed, i64 %turns)
  ret i64 %result
}}

define i32 @next32(ptr %state) nounwind {{
  {words("state", 0, "has")}
  {words("state", 6, "half")}
  %left = icmp ne i64 %has, 0
  br i1 %left, label %second, label %first
second:
  store i64 0, ptr %has.at
  %kept = trunc i64 %half to i32
  ret i32 %kept
first:
  %whole = call i64 @next64(ptr %state)
  %high = lshr i64 %whole, 32
  store i64 1, ptr %has.at
  store i64 %high, ptr %half.at
  %low = trunc i64 %whole to i32
  ret i32 %low
}}

define double @double(ptr %state) nounwind {{
  %whole = call i64 @next64(ptr %state)
  %digits = lshr i64 %whole, 11
  %number = sitofp i64 %digits to double
  %result = fmul double %number, 0x3CA0000000000000
  ret double %result
}}
"""

# The Mersenne twister: 624 words of 32 bits, then the position among them.
_MT19937 = f"""
define internal void @twist(ptr %key, i64 %from, i64 %to, i64 %next, i64 %far) alwaysinline nounwind {{
entry:
  br label %step
step:
  %i = phi i64 [%from, %entry], [%i.next, %step]
  %at = getelementptr i32, ptr %key, i64 %i
  %next.at = getelementptr i32, ptr %at, i64 %next
  %far.at = getelementptr i32, ptr %at, i64 %far
  %a = load i32, ptr %at
  %b = load i32, ptr %next.at
  %c = load i32, ptr %far.at
  %top = and i32 %a, {-(2**31)}
  %rest = and i32 %b, {2**31 - 1}
  %y = or i32 %top, %rest
  %half = lshr i32 %y, 1
  %odd = trunc i32 %y to i1
  %matrix = select i1 %odd, i32 {0x9908B0DF - 2**32}, i32 0
  %mixed = xor i32 %half, %matrix
  %new = xor i32 %mixed, %c
  store i32 %new, ptr %at
  %i.next = add nsw i64 %i, 1
  %more = icmp slt i64 %i.next, %to
  br i1 %more, label %step, label %end
end:
  ret void
}}

define internal void @refill(ptr %key) noinline nounwind {{
  call void @twist(ptr %key, i64 0, i64 227, i64 1, i64 397)
  call void @twist(ptr %key, i64 227, i64 623, i64 1, i64 -227)
  call void @twist(ptr %key, i64 623, i64 624, i64 -623, i64 -227)
  ret void
}}

define i32 @next32(ptr %key) nounwind {{
entry:
  {words("key", 312, "position")}
  %used = icmp uge i64 %position, 624
  br i1 %used, label %again, label %take
again:
  call void @refill(ptr %key)
  br label %take
take:
  %i = phi i64 [%position, %entry], [0, %again]
  %following = add i64 %i, 1
  store i64 %following, ptr %position.at
  %at = getelementptr i32, ptr %key, i64 %i
  %y0 = load i32, ptr %at
  %s0 = lshr i32 %y0, 11
  %y1 = xor i32 %y0, %s0
  %s1 = shl i32 %y1, 7
  %m1 = and i32 %s1, {0x9D2C5680 - 2**32}
  %y2 = xor i32 %y1, %m1
  %s2 = shl i32 %y2, 15
  %m2 = and i32 %s2, {0xEFC60000 - 2**32}
  %y3 = xor i32 %y2, %m2
  %s3 = lshr i32 %y3, 18
  %y4 = xor i32 %y3, %s3
  ret i32 %y4
}}

define i64 @next64(ptr %key) nounwind {{
  %first = call i32 @next32(ptr %key)
  %second = call i32 @next32(ptr %key)
  %high = zext i32 %first to i64
  %low = zext i32 %second to i64
  %top = shl i64 %high, 32
  %result = or i64 %top, %low
  ret i64 %result
}}

define double @double(ptr %key) nounwind {{
  %whole = call i64 @next64(ptr %key)
  %high = lshr i64 %whole, 37
  %top = shl i64 %high, 26
  %second = and i64 %whole, {2**32 - 1}
  %low = lshr i64 %second, 6
  %digits = or i64 %top, %low
  %number = sitofp i64 %digits to double
  %result = fmul double %number, 0x3CA0000000000000
  ret double %result
}}
"""
_TEXTS = {"PCG64": _PCG64, "MT19937": _MT19937}
_loaded: dict[str, jit.Code] = {}


def load(kind: str, disk: CodeCache) -> jit.Code:
    if kind not in _loaded:
        text, entries = _TEXTS[kind], ("next64", "next32", "double")
        _loaded.setdefault(kind, jit.load(text, lambda: jit.target().compile(text, Effort.MOST), disk, entries))
    return _loaded[kind]
