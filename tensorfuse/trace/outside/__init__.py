"""What a traced function sees of the world outside it.

The function never holds a user's object. It is run as a copy, and whatever it reaches from there, by an argument, a
name, an attribute or an item, is a *shadow* of the real thing. Making a shadow notes the way that was taken, as code
that each call runs again. A write lands in the shadow, and is found there afterwards. So nothing can be read unseen,
and nothing is changed before the work has succeeded. No source is needed.
"""
