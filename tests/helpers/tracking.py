"""Reading what MLflow holds."""

from causalarena.environment import environment
from causalarena.results import tracking

with environment(tracking.QUIET):
    from mlflow import MlflowClient
    from mlflow.entities import ViewType

TWO_ESTIMANDS = """
    import numpy as np
    from toys import Draws

    from causalarena import Estimate, Estimator, Sample, Scenario


    class Tails(Scenario[Draws]):
        name = "tails"
        estimands = ("p<0.05", "p>0.05")
        n: int = 20

        def simulate(self, context):
            return Sample(Draws(context.rng.normal(0, 1, self.n)), truth={"p<0.05": 0.0, "p>0.05": 1.0})


    class Both(Estimator[Draws]):
        name = "both"
        estimands = ("p<0.05", "p>0.05")
        shift: float = 0.0

        def estimate(self, data, context):
            mean, se = data.y.mean(), len(data.y) ** -0.5
            return [Estimate("p<0.05", mean + self.shift, se=se), Estimate("p>0.05", mean + 3 - self.shift, se=se)]


    class Unbounded(Estimator[Draws]):
        name = "unbounded"
        estimands = ("p>0.05",)

        def estimate(self, data, context):
            return Estimate("p>0.05", data.y.mean() + 1, lower=-np.inf, upper=np.inf)
"""
"""With a shift of 0, `both` is right about the first estimand. With a shift of 2, it is right about the second."""


def with_two_estimands(study, **keys):
    study.write("tails.py", TWO_ESTIMANDS)
    estimators = "[both: {shift: [0, 2]}, unbounded]"
    study.sweep(estimators, "[tails: {n: [20, 80]}]", replicates=40, plugins="[toys.py, tails.py]", **keys)


def runs_at(uri, name="study", condition="", order="metrics.rank", deleted=False):
    client, kind = MlflowClient(uri), ViewType.DELETED_ONLY if deleted else ViewType.ACTIVE_ONLY
    return client.search_runs([client.get_experiment_by_name(name).experiment_id], condition, kind, order_by=[order])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
