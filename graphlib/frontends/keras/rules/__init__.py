"""What each Keras layer and function does to shapes and dtypes. Importing the rules fills the two tables."""

from modelviz.graphlib.frontends.keras.rules import functions, layers
from modelviz.graphlib.frontends.keras.rules.base import FUNCTIONS, LAYERS

__all__ = ["FUNCTIONS", "LAYERS", "functions", "layers"]
