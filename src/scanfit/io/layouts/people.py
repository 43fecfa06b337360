"""Whether a folder is named after a person."""

import re
from unicodedata import normalize

from scanfit.io.layouts.words import word_set, words

#: Common given names and surnames that are no usual words, and name no well-known disease.
_NAMES = word_set(
    "adam ahmed aisha alan albert alex alexander alice amanda amir amit amy andrea andreas andrew "
    "angela anna anne anthony antonio barbara bernd bob brian bruno carl carla carlos carmen "
    "carol catherine charles charlie chris christian christopher claire clara claudia dan daniel "
    "dave david diana diego dieter elena elizabeth emily emma eric erik erika erin eva eve fatima "
    "felix fernando francesco francisco fred george giovanni giulia giuseppe greta hannah hans "
    "harry hassan heidi helen helga henry hiroshi hugo ibrahim ingrid irene isabel ivan jack "
    "jacob james jane jason javier jean jennifer jessica jim joao joe johann john jonas jorge "
    "jose joseph juan judy julia julie karen karl kate kevin klaus lars laura lena leo linda lisa "
    "louis luca lucas lucia lucy luis lukas manuel marco margaret maria marie mario marta martin "
    "mary matthew mehmet michael miguel mike mohamed mohammed monika muhammad nancy natalia nina "
    "noah olga oliver olivia omar otto pablo paolo patricia paul paula pedro peter petra pierre "
    "priya rachel rahul raj richard robert ruth sam samuel sandra sara sarah sergei simon sofia "
    "sophie stefan stephen steve steven susan thomas tim tom ursula victor walter wei william "
    "wolfgang yuki yusuf zoe adams allen anderson bauer becker bianchi campbell carter chen choi "
    "davies davis doe dubois evans fernandez ferrari fischer garcia gomez gonzalez gupta harris "
    "hernandez hoffmann huang ivanov jackson jansen johnson jones khan kim kowalski kumar lee li "
    "liu lopez maier martinez mayer meier meyer miller moore mueller muller murphy mustermann "
    "nguyen novak okafor patel perez petrov roberts robinson rodriguez rossi sanchez santos sato "
    "schmidt schneider schulz sharma silva singh smith suzuki tanaka taylor thompson wagner wang "
    "watanabe weber williams wong wright wu yamamoto yang yilmaz zhang zhao zhou mrs herr frau "
    "mme madame monsieur senor senora "
)
#: `SURNAME^GIVEN` as in DICOM, `Surname, Given`, and `G. Surname`.
_FORMS = re.compile(r"[^\W\d]+\^[^\W\d].*|[A-Z][a-z]+, [A-Z][a-z]+|[A-Z]\.[ _]?[A-Z][a-z]+")


def is_person(name: str) -> bool:
    plain = normalize("NFKD", name).encode("ascii", "ignore").decode()
    return bool(words(plain) & _NAMES or _FORMS.fullmatch(plain))
