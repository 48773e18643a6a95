from nephron_serving.ports import free_port, listen


def test_a_free_port_is_not_handed_out_twice_and_can_still_be_bound():
    ports = [free_port("127.0.0.1") for _ in range(400)]
    assert len(set(ports)) == 400
    listen("127.0.0.1", ports[0]).close()
