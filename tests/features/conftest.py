import pytest
from PIL import Image
from skimage import data


@pytest.fixture(scope="session")
def photographs():
    """One wide and one tall."""
    wide = Image.fromarray(data.chelsea()).resize((192, 128))
    return [wide, Image.fromarray(data.astronaut()).resize((150, 200))]
