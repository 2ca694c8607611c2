"""Closed word lists for cutting answers into phrases, beside the published stop lists."""


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


# They frame an answer without adding to it.
FRAMING = _words("""
    according answer answers based document documents text passage context information provided provide
    provides given mentioned mentions mention stated states say says said called known named located situated
    approximately around roughly however therefore include includes including may might must shall sorry sure
    thanks thank please hello help question every since like whenever something anything else although though
    passages additionally alternatively furthermore moreover finally whereas follows briefly unable
    laut dokument antwort
""")
# Alone beside other phrases they are mere wording, as in "was completed in 1987".
WORDING = _words("""
    came come comes went goes get gets got gave give gives make makes made wrote written spoke speaks became
    becomes began lies serves served use uses used refers referred built held found took take takes place
    completed founded established created developed produced designed invented discovered published released
    launched started opened happened occurred originated considered described composed painted performed
    played plays directed owned headquartered constructed introduced formed received reported listed scheduled
    flows sent turned
    need measures costs contains consists starred featured lived worked
    actually currently originally officially primarily mainly typically generally commonly specifically
    note noting worth important steps follow following summary example main another let suggest suggests
""")
YES_OR_NO = _words("yes no ja nein oui non 是 否")
NEGATIONS = _words("not no never cannot without nicht kein keine keinen nie 不 没 未")
# They may stand inside a phrase, as in "Bank of England".
LINKS = _words("of de del da di du van von") | {"of the", "de la", "van der"}
# Function words that are also names, as in "May 1987".
ALSO_NAMES = _words("may will don")
ARTICLES = frozenset({"a", "an", "the"})  # the papers leave them out when they compare answers
