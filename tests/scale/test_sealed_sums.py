"""The sealed mode's Paillier sums on the CUDA engine and on Dask."""

import pytest

from tests.crypto.test_sums import Case, under_paillier
from tests.scale.clusters import TlsCluster
from tests.scale.test_cuda import engine  # noqa: F401


@pytest.mark.parametrize("vectors", [2, 25])
def test_the_cuda_engine_gives_numpys_sums(vectors):
    Case(30, [3, 2], vectors, 45).run(under_paillier("cuda"))


def test_either_party_may_work_on_its_cluster(tmp_path):
    with TlsCluster(tmp_path) as cluster:
        cluster.renew()
        for schedulers in ((cluster.of("bank"), None), (None, cluster.of("bank"))):
            for vectors in (2, 25):
                Case(301, [5, 0, 4], vectors, 45).run(under_paillier(schedulers=schedulers))
