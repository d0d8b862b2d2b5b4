import json

from hypothesis import given, settings
from hypothesis import strategies as st

from neutron_ovn_migration.ovsdb.framing import Framer

texts = st.text('{}"\\ é€x', max_size=6)
messages = st.dictionaries(
    texts, texts | st.dictionaries(texts, texts, max_size=2), max_size=3
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(messages, max_size=4), st.integers(1, 40), st.sampled_from(["", "\n"]))
def test_any_split_gives_the_same_messages(sent, size, gap):
    stream = "".join(
        json.dumps(each, ensure_ascii=False) + gap for each in sent
    ).encode()
    framer = Framer()
    for start in range(0, len(stream), size):
        framer.feed(stream[start : start + size])
    assert list(framer.messages) == sent
