"""How each part of a budget is drawn. The colours are Okabe and Ito's, and differ in lightness as well as hue."""

from typing import NamedTuple


class Style(NamedTuple):
    label: str
    colour: str
    ink: str  # for text on it


PARTS = {
    "kept": Style("kept", "#0072B2", "#ffffff"),
    "head": Style("lost in the head", "#F0E442", "#000000"),
    "encoder": Style("lost in the encoder", "#D55E00", "#000000"),
    "unread": Style("cannot be read", "#b0b0b0", "#000000"),
    "noise": Style("counting noise", "#e6e6e6", "#000000"),
}
