from .errors import CausalShrinkWarning as CausalShrinkWarning
from .errors import ConvergenceError as ConvergenceError
from .errors import DroppedColumnsWarning as DroppedColumnsWarning
from .errors import DroppedRowsWarning as DroppedRowsWarning
from .errors import IdentificationError as IdentificationError
from .errors import InferenceWarning as InferenceWarning
from .errors import InputError as InputError
from .errors import OverlapWarning as OverlapWarning
from .errors import TuningWarning as TuningWarning
from .errors import WeakInstrumentWarning as WeakInstrumentWarning
from .results.estimate import Result as Result

__version__: str
from . import datasets as datasets
from . import simulate as simulate
from .causal.double_selection import double_selection as double_selection
from .causal.ols import ols as ols
from .causal.partialling_out import partialling_out as partialling_out
from .causal.post_lasso import post_lasso as post_lasso
from .report.markup import Raw as Raw
from .report.models import published as published
from .report.table import Table as Table
from .report.table import table as table
from .results.regression import RegressionResult as RegressionResult
from .tuning.crossval import CrossValidation as CrossValidation
from .tuning.plugin import Plugin as Plugin
from .report import plot as plot
