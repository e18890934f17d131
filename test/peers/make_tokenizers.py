"""Small tokenizers of each kind, trained on the text that they are then tested with."""

import io
import json
import unicodedata

import sentencepiece
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import BertTokenizer, LlamaTokenizer, PreTrainedTokenizerFast

TEXT = (
    "The ferry didn't leave until 10:45, so we'd counted 1234567 gulls.\n\n"
    "Die Fähre legte spät ab. Паром отошёл поздно. 渡轮很晚才开。フェリーは遅れた。 नाव देर से चली। العبارة تأخرت\n"
    "def tide(h):\n\tif h >= 3.14:   return 'HIGH'  # ⛴️🌊👩‍🚀\r\n    CamelCaseWords AND SHOUTING, I'M sure  \n"
)
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LETTER_RUNS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
LEAD, LOWER = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SUFFIX = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
PATTERNS = {
    "llama-bpe": LETTER_RUNS.replace("DIGITS", r"\p{N}{1,3}"),
    "qwen2": LETTER_RUNS.replace("DIGITS", r"\p{N}"),
    "qwen35": LETTER_RUNS.replace("DIGITS", r"\p{N}").replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}"),
    "gpt-4o": rf"{LEAD}*{LOWER}+{SUFFIX}|{LEAD}+{LOWER}*{SUFFIX}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}",
    "tekken": rf"{LEAD}*{LOWER}+|{LEAD}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}",
}
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"


def save_byte_level(folder, splitter, text):
    whole_words = splitter in ("llama-bpe", "tekken")
    tokenizer = Tokenizer(models.BPE(ignore_merges=whole_words))
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=splitter not in PATTERNS)]
    if splitter == "smollm":
        steps.insert(0, pre_tokenizers.Digits(individual_digits=True))
    if splitter in PATTERNS:
        steps.insert(0, pre_tokenizers.Split(Regex(PATTERNS[splitter]), "isolated"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    markers = ["<|begin|>", "<|endoftext|>"]
    trainer = trainers.BpeTrainer(vocab_size=420, initial_alphabet=alphabet, special_tokens=markers, show_progress=False)
    tokenizer.train_from_iterator([TEXT], trainer)
    tokenizer.add_special_tokens(["<fake_token_around_image>", "<global-img>", "<row_1_col_1>"])
    if folder.name == "smolvlm":
        tokenizer.add_tokens(["\n\n"])
    if whole_words:
        tokenizer.post_processor = processors.TemplateProcessing("<|begin|> $A", special_tokens=[("<|begin|>", 0)])
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=markers[0], eos_token=markers[1])
    wrapped.chat_template = TEMPLATE
    wrapped.save_pretrained(folder)
    return tokenizer.encode(text).ids


def save_sentencepiece(folder, as_json):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT.splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=440,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    settings = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "add_bos_token": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    if not as_json:
        return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(TEXT, add_bos=True)
    tokenizer = LlamaTokenizer.from_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "tokenizer.model").unlink()
    return tokenizer(TEXT).input_ids


def save_gemma4(folder):
    tokenizer = Tokenizer(models.BPE(byte_fallback=True, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    markers = ["<bos>", "<eos>", "<unk>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    tokenizer.train_from_iterator(TEXT.splitlines(), trainers.BpeTrainer(vocab_size=440, special_tokens=markers, show_progress=False))
    saved = json.loads(tokenizer.to_str())
    tokenizer = Tokenizer.from_str(json.dumps(saved | {"added_tokens": saved["added_tokens"][:3]}))
    tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 0)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<bos>", eos_token="<eos>").save_pretrained(folder)
    return tokenizer.encode(TEXT).ids


def save_wordpiece(folder, text):
    tokenizer = BertTokenizer().train_new_from_iterator([TEXT], 440, show_progress=False)
    tokenizer.save_pretrained(folder)
    return tokenizer(text).input_ids


def save_tokenizer(folder, kind):
    """Returns a text and the ids that the tokenizer gives for it."""
    if kind.startswith("sentencepiece"):
        return TEXT, save_sentencepiece(folder, kind.endswith("json"))
    if kind == "gemma4":
        return TEXT, save_gemma4(folder)
    # These splitters of llama.cpp's treat combining marks in their own way, whatever file they are given.
    text = "".join(c for c in TEXT if kind not in ("tekken", "gpt-4o", "wordpiece") or unicodedata.category(c)[0] != "M")
    if kind == "wordpiece":
        return text, save_wordpiece(folder, text)
    return text, save_byte_level(folder, kind, text)
