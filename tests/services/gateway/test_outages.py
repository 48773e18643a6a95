"""What the gateway does when the services behind it are down or wrong."""

import http.server
import threading

import pytest

from nephron import UnavailableError
from nephron.protocol import wire
from nephron.v1 import gateway_pb2 as pb
from tests.support import SAMPLED, WOMAN, Running, toy


class WrongVersion(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        answer = pb.ScoreBatchResponse(digest=toy(9).digest, outputs={"level": {"numbers": [45]}})
        self.send_response(200)
        self.send_header("Content-Type", wire.MEDIA_TYPE)
        self.end_headers()
        self.wfile.write(answer.SerializeToString())


@pytest.mark.slow
def test_a_wrong_or_dead_estimator_gives_no_number_and_touches_no_other_plugin(home):
    impostor = http.server.ThreadingHTTPServer(("127.0.0.1", 0), WrongVersion)
    threading.Thread(target=impostor.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{impostor.server_port}"
    with Running(home, "serve", "gateway", "--port", 0, estimators__toy=url) as gateway:
        with pytest.raises(UnavailableError, match="did not answer with toy@1"):
            gateway.client.score("toy", **SAMPLED)
        impostor.shutdown()
        impostor.server_close()
        with pytest.raises(UnavailableError, match="plugin toy does not answer"):
            gateway.client.score("toy", **SAMPLED)
        assert gateway.client.score("ckd-epi-2021-cr", **WOMAN)["egfr_reported"] == 52
