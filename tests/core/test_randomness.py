from seqrec_dist.core import randomness


def test_bits_are_the_published_splitmix64_sequence():
    assert randomness.bits(1234567, [0, 1, 2]).tolist() == [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
    ]
