"""The most of each thing that softcount accepts. docs/limits.md lists them for users."""

CLASSES = 1_000
COLUMNS = 50_000  # of a table
LEVELS = 10_000  # of a categorical column; also the most missing codes
JOINT_CELLS = 1_000
GROUPS = 200
STEPS_A_ROW = 50  # of a chain, counting skipped waves
CHAIN_CLASSES = 64
RANDOM_EFFECTS = 6
CORRELATED_COLUMNS = 1_000
COEFFICIENTS = 200  # of predictors, in one class
PARAMETERS = 10_000_000  # a shared one counts once for each class
CONSTRAINED_PARAMETERS = 5_000  # for fixed values and standard errors, which need their square
STARTS = 100_000
REPLICATES = 100_000
RESAMPLED_ROWS = 20_000_000
SAMPLED_CELLS = 100_000_000
LOADED_CELLS = 2**28  # for an analysis that cannot stream
MODEL_FILE_BYTES = 500_000_000
MODEL_FILE_ITEMS = 20_000_000  # texts, lists and objects
MODEL_FILE_NESTING = 32
SPREAD_RATIO = 1_000_000  # between columns, where axes are found in their own units
NUMBER = 1e100  # beyond this, squares and their sums would overflow
