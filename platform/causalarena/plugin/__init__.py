"""The plugin contract, and how plugins are found and told apart."""

from causalarena.plugin.context import Context
from causalarena.plugin.contract import Estimate, Estimator, NotApplicable, Plugin, Sample, Scenario

__all__ = ["Context", "Estimate", "Estimator", "NotApplicable", "Plugin", "Sample", "Scenario"]
