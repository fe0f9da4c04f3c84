"""Words the answer that a model's outputs hold."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from caulk._tokenizer import Tokenizer

if TYPE_CHECKING:
    from caulk.onnx._reading.sources import ModelSource
    from caulk.onnx._text.answers import Arrays

_MOST_PAIRS = 45  # those of ten texts
_OUTSIDE = "O"  # the label of a token that is no part of a name


def answer_lines(
    source: "ModelSource", texts: Sequence[str], feeds: "Arrays", outputs: "Arrays"
) -> Iterator[tuple[str, str]]:
    from caulk.onnx._text import answers

    if (found := answers.labels(source, outputs)) is not None:
        for row, each in enumerate(found):
            subject = _quoted(texts[row]) if len(texts) == len(found) else f"row {row}"
            if not each or isinstance(each[0], answers.Label):
                yield "label", f"{_chances(each)}  {subject}"
            elif len(texts) == len(found):
                tokenizer = Tokenizer.from_file(source.tokenizer_path())
                words = (tokenizer.decode([token]).strip() for token in feeds["input_ids"][row].tolist())
                named = [
                    f"{w} {_chances(x[:1])}"
                    for w, x in zip(words, each, strict=False)
                    if w and x[0].name != _OUTSIDE
                ]
                yield "label", f"{'; '.join(named) or 'nothing'}  in {subject}"
    elif len(texts) > 1:
        pairs = answers.similarities(source, outputs, feeds.get("attention_mask"))
        for cosine, first, second in pairs[:_MOST_PAIRS]:
            if second < len(texts):
                yield "similarity", f"{cosine:.3f}  {_quoted(texts[first])}  {_quoted(texts[second])}"
        if len(pairs) > _MOST_PAIRS:
            yield "similarity", f"and {len(pairs) - _MOST_PAIRS:,} pairs that are less alike"


def _chances(labels: Sequence[Any]) -> str:
    return ", ".join(f"{each.name} {each.chance:.3f}" for each in labels)


def _quoted(text: str) -> str:
    return f'"{text}"' if len(text) <= 48 else f'"{text[:47]}…"'
