import pytest
from tiny import BRIDGE, SOUP

from headtrace.text.search import bm25_scores


def test_scores_are_those_that_bm25s_gives():
    texts = [BRIDGE, SOUP, "A bridge is a bridge.", ""]
    scores = bm25_scores("When did the long bridge, the Velmor bridge, open?", texts)
    assert scores == pytest.approx([1.599428, 0.0, 0.964379, 0.0], abs=1e-5)


@pytest.mark.parametrize("texts", [[], ["", "the"], [SOUP]])
def test_texts_without_the_querys_words_score_nothing(texts):
    assert bm25_scores("the bridge", texts) == [0.0] * len(texts)
