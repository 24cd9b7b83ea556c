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
