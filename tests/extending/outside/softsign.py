from tensorfuse.ops.elemwise import Scalar, define_elementwise, floating

softsign = define_elementwise("my_softsign", Scalar(1, floating, decomposition=lambda x: x / (1 + abs(x))))
