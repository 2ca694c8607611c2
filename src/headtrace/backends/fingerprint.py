"""What tells one model's weights from another's, whatever their precision."""

import numpy as np
from pydantic import BaseModel

_SIZE_TOLERANCE = 0.005  # above what rounding to bfloat16 can do


class Fingerprint(BaseModel):
    """Rounding changes no sign, while fine-tuning flips some. The sizes catch a mere rescaling."""

    signs: str
    sizes: list[float]

    def matches(self, other: "Fingerprint") -> bool:
        return self.signs == other.signs and np.allclose(self.sizes, other.sizes, _SIZE_TOLERANCE, atol=0)
