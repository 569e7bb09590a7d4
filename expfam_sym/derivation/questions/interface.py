"""The methods of `Derivation` that answer course questions."""

from abc import ABC, abstractmethod
from typing import Any, cast

from expfam_sym.symbolic.arrays import Expr
lazy from expfam_sym.derivation.questions.bayes import PosteriorMean, Predictive
lazy from expfam_sym.derivation.questions.hypothesis import ExactInterval, UmpTest
lazy from expfam_sym.derivation.questions.named import NamedDistribution
lazy from expfam_sym.derivation.questions.performance import Performance
lazy from expfam_sym.derivation.questions.priors import JeffreysPrior


class CourseQuestions(ABC):
    """Results are SymPy expressions in the sample size `n` and S = ΣT (`S1`, `S2`, ... for several blocks).

    Each method raises `Undecided`, with the reason, where it finds no answer or cannot confirm one.
    """

    @abstractmethod
    def _answer_question(self, name: str, *arguments: Any) -> Any: ...

    def identify_distribution(self) -> NamedDistribution:
        """Return the catalog distribution that this is, perhaps after a change of variable."""
        return cast("NamedDistribution", self._answer_question("identify_distribution"))

    def derive_statistic_distribution(self, block: int | None = None) -> NamedDistribution:
        """Return the distribution of T, or of its block number `block`, counted from 1."""
        return cast("NamedDistribution", self._answer_question("derive_statistic_distribution", block))

    def derive_sum_distribution(self, block: int | None = None) -> NamedDistribution:
        """Return the distribution of S, or of its block number `block`. Its `variable` may be -S or a shift of S."""
        return cast("NamedDistribution", self._answer_question("derive_sum_distribution", block))

    def derive_umvue(self, estimand: str | Expr) -> Expr:
        """Return the uniformly minimum-variance unbiased estimator of a function of the parameters.

        Parameters
        ----------
        estimand : str or sympy.Expr
            Such as ``"exp(-lambda t)"``. An undeclared letter is a positive constant.
        """
        return self._answer_question("derive_umvue", estimand)

    def assess_mle(self, estimand: str | Expr) -> Performance:
        """Return the MLE of a function of the parameters, with its exact bias, variance and efficiency."""
        return cast("Performance", self._answer_question("assess_mle", estimand))

    def derive_ump_test(self) -> UmpTest:
        """Return the direction of the monotone likelihood ratio and the one-sided UMP test, for one parameter."""
        return cast("UmpTest", self._answer_question("derive_ump_test"))

    def derive_exact_interval(self) -> ExactInterval:
        """Return the distributions whose quantiles are the limits of the exact confidence interval."""
        return cast("ExactInterval", self._answer_question("derive_exact_interval"))

    def derive_jeffreys_prior(self) -> JeffreysPrior:
        """Return the prior proportional to √det I over the family's own parameters."""
        return cast("JeffreysPrior", self._answer_question("derive_jeffreys_prior"))

    def derive_posterior(self, prior: str) -> NamedDistribution:
        """Return the named posterior after n observations.

        Parameters
        ----------
        prior : str
            A catalog family with its arguments, as in ``"gamma(a, b)"``; the same for a function of the parameter, as
            in ``"sigma^2 ~ inverse_gamma(3, 1)"``; or ``"jeffreys"``.
        """
        return cast("NamedDistribution", self._answer_question("derive_posterior", prior))

    def derive_posterior_means(self, prior: str) -> list[PosteriorMean]:
        """Return the posterior means, each as a weighted average of the MLE and the prior mean where it is one."""
        return cast("list[PosteriorMean]", self._answer_question("derive_posterior_means", prior))

    def derive_predictive(self, prior: str) -> Predictive:
        """Return the posterior predictive distribution of one more observation."""
        return cast("Predictive", self._answer_question("derive_predictive", prior))
