from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="sis-datasets",
    version="0.2.0",
    description="Sisyphus jobs that take large speech and text corpora to a training, in resumable buckets",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.10",
    package_dir={"": "recipe"},
    packages=find_packages("recipe"),
    package_data={"sis_datasets": ["py.typed"]},
    # Sisyphus is absent on purpose: the packages of that name on PyPI are unrelated.
    install_requires=[
        "braceexpand",
        "datasets>=4.8",
        "deflate>=0.7",
        "fsspec",
        "httpx>=0.27",
        "huggingface_hub>=1.16",
        "isal>=1.6",
        "msgpack",
        "numpy>=1.24",
        "pyarrow>=21",
        "pyyaml",
        "soundfile>=0.13",
        "soxr",
        "threadpoolctl",
        "tqdm",
        "xxhash>=3",
    ],
    extras_require={
        "s3": ["s3fs"],
        "gs": ["gcsfs"],
        "av": ["av>=14.2"],
        "hdf": ["h5py>=3.8"],
        # ipython and psutil are what a clone of Sisyphus needs.
        "test": [
            "av>=14.2",
            "dm-tree",
            "gcsfs",
            "h5py>=3.8",
            "hypothesis",
            "ipython",
            "pillow",
            "psutil",
            "pytest",
            "pytest-xdist",
            "returnn",
            "s3fs",
            "webdataset",
        ],
        "lint": ["mypy", "ruff", "types-PyYAML", "types-tqdm"],
    },
    entry_points={"console_scripts": ["sis-datasets = sis_datasets.cli:main"]},
)
