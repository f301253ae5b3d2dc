"""The plugin contract, and how plugins are found and told apart."""

from causalarena.plugin.context import Context
from causalarena.plugin.contract import Estimate, Estimator, NotApplicable, Plugin, Sample, Scenario
from causalarena.plugin.external import ExternalEstimator

__all__ = ["Context", "Estimate", "Estimator", "ExternalEstimator", "NotApplicable", "Plugin", "Sample", "Scenario"]
