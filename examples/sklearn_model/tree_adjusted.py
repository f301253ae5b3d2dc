import numpy as np

from causalarena import Context, Estimate, Estimator, NotApplicable
from causalarena.problems import BeforeAfter


class TreeAdjusted(Estimator[BeforeAfter]):
    """Treated against controls, on what a regression tree of the baseline measurements leaves unexplained.

    Estimates the ATT if treatment is randomised. Half of the controls grow the tree and the other half are compared,
    so that nobody's residual comes from a model that saw them.
    """

    name = "tree-adjusted"
    estimands = ("att",)

    leaf: int = 20
    """The fewest people in a leaf."""

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        from sklearn.tree import DecisionTreeRegressor  # here, so that listing plugins stays quick

        controls = data.controls.labeled
        if len(controls) < 2 * self.leaf:
            raise NotApplicable(f"needs {2 * self.leaf} labelled controls")
        training, compared = (controls[half] for half in np.array_split(context.rng.permutation(len(controls)), 2))

        # A library gets its seed from the context, or the fit would not repeat.
        tree = DecisionTreeRegressor(min_samples_leaf=self.leaf, random_state=int(context.rng.integers(2**31)))
        tree.fit(training.x_pre, training.outcome)

        treated, untreated = (group.outcome - tree.predict(group.x_pre) for group in (data.treated.labeled, compared))
        variance = treated.var(ddof=1) / len(treated) + untreated.var(ddof=1) / len(untreated)
        leaves = tree.get_n_leaves()
        return Estimate("att", treated.mean() - untreated.mean(), se=variance**0.5, diagnostics={"leaves": leaves})
