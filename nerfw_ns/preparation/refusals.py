"""Why some footage has no right poses, and what to do about it."""

FIXED_CAMERA = (
    "The camera stands still, as it does before a turntable: the background is the same from photo to photo. Leave the "
    "subject where it is, and move the camera round it. Or give each photo a mask that is black on all but what turns, "
    "such as masks/a.png for a.jpg."
)
NO_DEPTH = (
    "The photos hold no depth: the camera only turns or zooms on the spot, as in a pan, or sees nothing but what is "
    "flat or far away. Film again while walking sideways or round the subject, or add photos from other spots."
)
MOVING = (
    "Too much of what the photos share moves by itself: something that the camera follows, or the whole picture if a "
    "shaking camera has bent it. Film the place alone and steadily, or give each photo a mask that is black on what "
    "moves, such as masks/a.png for a.jpg."
)
LOOSE = (
    "the poses fit only loosely, and may be several degrees off. A rolling shutter or a stabiliser bends the frames "
    "of a shaking camera so. For a sharp scene, film slowly and in good light, with electronic stabilisation off."
)


class Unposable(Exception):
    """Its message is one of the first three above."""
