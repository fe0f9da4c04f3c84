"""Draws the Mandelbrot set in the terminal: a two-dimensional launch, a loop and a device function."""

import numpy as np

import caulk as ck

SHADES = "@%#*+=-:. "[::-1]
MOST_STEPS = 90


@ck.func
def steps_to_escape(real, imaginary):
    x, y = real, imaginary
    for step in range(MOST_STEPS):
        if x * x + y * y > 4:
            return step
        x, y = x * x - y * y + real, 2 * x * y + imaginary
    return MOST_STEPS


@ck.kernel
def draw(image):
    row, column = ck.global_id(0), ck.global_id(1)
    height, width = image.shape
    image[row, column] = steps_to_escape(3 * column / width - 2, 2.4 * row / height - 1.2)


image = np.empty((24, 72), np.int32)
draw.over(image.shape)(image)
assert (image[0, 0], image[12, 48]) == (0, MOST_STEPS)  # -2 - 1.2i escapes at once, and 0 never
for line in np.sqrt(image / MOST_STEPS) * (len(SHADES) - 1):
    print("".join(SHADES[int(shade)] for shade in line))
