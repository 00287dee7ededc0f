"""A real BERT that has a pooler, and a few sentences for it."""

from transformers import AutoTokenizer

BERT = "sentence-transformers/all-MiniLM-L6-v2"


def labelled_sentences():
    tokenizer = AutoTokenizer.from_pretrained(BERT)
    texts = [f"rank {number} {'hangs' if number % 2 else 'trains'}" for number in range(16)]
    encoded = tokenizer(texts, padding=True, return_tensors="pt")
    return [{**{name: rows[row] for name, rows in encoded.items()}, "labels": row % 2} for row in range(len(texts))]
