from .controls import CONTROL_DESIGNS as CONTROL_DESIGNS
from .controls import many_controls as many_controls
from .draw import Draw as Draw
from .draw import correlated_normals as correlated_normals
from .country import CENSUS_DESIGNS as CENSUS_DESIGNS
from .country import Country as Country
from .country import census as census
