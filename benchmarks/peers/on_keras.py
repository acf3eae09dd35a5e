"""samples/cnn.yaml in Keras, saved to a .keras file or drawn to a picture: on_keras.py FILE."""

import sys

import keras
from keras import layers

model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Flatten(),
        layers.Dropout(0.5),
        layers.Dense(10),
    ]
)
if sys.argv[1].endswith(".keras"):
    model.save(sys.argv[1])
else:
    keras.utils.plot_model(model, sys.argv[1], show_shapes=True)
