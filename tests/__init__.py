import os

# Before numpy loads. Workers and services share the cores, where idle BLAS threads would spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
