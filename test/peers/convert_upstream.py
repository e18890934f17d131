"""Runs llama.cpp's own converter on each folder. It knows tokenizers by hash, so ours are left out."""

import json
import logging
import sys
import traceback
from pathlib import Path

upstream, *folders = sys.argv[1:]
sys.path[:0] = [upstream, f"{upstream}/gguf-py"]
import convert_hf_to_gguf  # noqa: E402
from conversion import ModelBase  # noqa: E402
from conversion.qwen import Qwen3_5TextModel  # noqa: E402

start = ModelBase.__init__


def without_tokenizer(self, *args, **options):
    start(self, *args, **options)
    self.set_vocab = lambda: None


def convert(folder, *flags):
    output = f"{folder}{'.mmproj' if flags else ''}.upstream.gguf"
    sys.argv = ["convert", folder, "--outtype", "f32", "--outfile", output, *flags]
    try:
        convert_hf_to_gguf.main()
    except BaseException:
        return traceback.format_exc()[-400:]


ModelBase.__init__ = without_tokenizer
# The converter is newer than the llama.cpp that we test with, which cannot load these fused matrices.
Qwen3_5TextModel._SHARED_INPUT_MERGES = ()
logging.disable(logging.WARNING)
sees = lambda folder: (Path(folder) / "preprocessor_config.json").exists()
print(json.dumps({folder: [convert(folder), convert(folder, "--mmproj") if sees(folder) else None] for folder in folders}))
