"""Facts about a primitive that passes and backends ask for, so that none of them keeps a list of names."""

from enum import Flag, auto


class Trait(Flag):
    NONE = 0
    #: Each element of the result is an element of operand 0, so an elementwise function may be taken before or after.
    MOVES = auto()
    #: The result shows every element of operand 0 exactly once, in that operand's memory where the layout allows.
    WHOLE = auto()
    #: It only chooses among its operands' elements, so any dtype that holds them gives the same result.
    COPIES = auto()
    #: It only passes arrays on, or puts them in place, and so takes a dtype that nothing computes in.
    CARRIES = auto()
    #: The result depends on how values are ordered.
    ORDERS = auto()
    #: It compares or rounds, so an error in an operand's last digit may change the result by a whole step.
    DECIDES = auto()
    #: An operand's absolute error reaches the result as it is.
    KEEPS_ERROR = auto()
    #: On integers, the result's low bits depend only on the operands' low bits.
    WRAPS = auto()
    #: It treats operand 0 element by element, or row by row of the last axis, however many axes there are.
    BY_ROWS = auto()
    #: It slides a window over images of (batch, channels, *spatial).
    SLIDES = auto()
    #: The sign of a zero changes the result by a whole step.
    READS_SIGN = auto()
    COMMUTES = auto()
    NONNEGATIVE = auto()
    #: The result is between -1 and 1.
    BOUNDED = auto()
    #: It refuses some values of its operands (a zero divisor, an index), so it may not run on a path not taken.
    MAY_FAIL = auto()
