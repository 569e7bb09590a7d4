"""The Greek letters and accents that names may have."""

import re

GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩℓ",
        re.findall(
            r"\w+",
            "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
            "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega ell",
        ),
        strict=True,
    )
)
GREEK_NAMES = frozenset(GREEK.values())
ACCENTS = ("hat", "tilde", "bar")  # \hat{\mu} is mu_hat
