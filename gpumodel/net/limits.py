"""Sizes past which a net is refused before anything is allocated. All lie far above real nets."""

FILE_CHARACTERS = 4_000_000
EXPANDED_CHARACTERS = 8_000_000  # all values of a file, after [DEFAULT] and %(key)s
INTERPOLATION_DEPTH = 10
SECTIONS = 10_000  # in a file, and after its blocks are expanded
BLOCK_DEPTH = 10
BLOCK_KEYS = 100_000  # over all uses
SELECTORS = 200  # names and patterns in the groups of a file
CONNECTIONS = 100_000  # inputs, over all layers
STEPS = 10_000  # in the forward pass of a user's layer
WINDOW = 65_535
VALUES_PER_CASE = 2**28
ARRAY_VALUES = 2**31 - 1
NET_VALUES = 2**33
NOTES = 50
