"""Sizes past which input is refused, before anything is allocated for it."""

MAX_ROWS = 200_000_000
MAX_COLUMNS = 20_000
MAX_BINS = 1024
MAX_DEPTH = 12
MAX_CLASSES = 100
MAX_ROUNDS = 10_000
MAX_PEERS = 32
KEY_SIZES = (2048, 3072)
MAX_SLOTS = MAX_CLASSES << MAX_DEPTH
# Sums of one level at one party: nodes times classes times bins of all its features.
MAX_LEVEL_CELLS = 1 << 26
FRAME_BYTES = 1_000_000
MESSAGE_BYTES = 64 << 20
MAX_CONNECTIONS = 128
MAX_THREADS = 1024
# Records times rows in one routing request.
ROUTE_BITS = 1 << 24
# A stability index of fewer rows would say more about those people than about the population.
MIN_DRIFT_ROWS = 100
# Likewise any metric of a sealed model.
MIN_METRIC_ROWS = 100
MIN_TRAINING_ROWS = 2
# In a bin that `screen` shows.
MIN_SCREENED_ROWS = 10
MAX_REASONS = 100
# A row's reasons that a sealed model opens without the purpose `explain`.
OPEN_REASONS = 4
# Online scores that go in one round trip, and model versions that a service keeps ready for them.
ONLINE_IDS = 64
ONLINE_MODELS = 32
# For one model version.
WAITING_SCORES = 256
SCORE_REQUEST_BYTES = 1_000_000
UPLOAD_BYTES = 8 << 30
