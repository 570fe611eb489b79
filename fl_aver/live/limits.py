"""What the page may send. The command reads these too, so they import nothing."""

LONGEST_SECONDS = 8
LARGEST_SIDE = 960
# The page's clock: it takes a block of sound and at most one picture in each tick.
TICK_SECONDS = 0.08
