"""Wrong values for the property tests, and the places to put them."""

from hypothesis import strategies as st


def containers(node):
    """Every (container, key) of a JSON document."""
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        yield node, key
        yield from containers(node[key])


JUNK = [None, -1, 1.5, 10**30, "", "O", "array", "scalar", "dict", "set", "model_state/weights", [], [[]], {}, [-1, 2]]

TEXTS = st.text('019-,:=.ae["{ é\0', max_size=6) | st.text(max_size=4).filter(lambda text: text != "-h")
