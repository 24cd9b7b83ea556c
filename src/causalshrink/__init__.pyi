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
from .report.markup import Raw as Raw
from .report.models import published as published
from .report.table import Table as Table
from .report.table import table as table
