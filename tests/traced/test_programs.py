import pytest

from tests.traced.compare import agrees
from tests.traced.programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_numpy_program_gives_numpys_values(backend, name):
    function, arguments = PROGRAMS[name]
    agrees(function, *arguments(False))
