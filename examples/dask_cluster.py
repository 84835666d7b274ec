"""Calibrates a model and classifies a folder of images on the workers of a Dask cluster.

python dask_cluster.py model.onnx photos/ model.int8.onnx --labels labels.txt

The model travels to the workers, but each must find the images at the same path.
"""

import argparse
from pathlib import Path

import octet
from distributed import Client, LocalCluster, as_completed

CHUNK = 8
ONE_THREAD = octet.SessionOptions(intra_op_num_threads=1)  # Dask keeps the cores busy.


def calibrate(images: list[Path], model: bytes) -> octet.CalibrationStatistics:
    session = octet.InferenceSession(model, ONE_THREAD)
    return octet.calibrate(model, [octet.preprocess(file, session) for file in images], threads=1)


def classify(images: list[Path], session: octet.InferenceSession) -> list[tuple[int, float]]:
    name = session.get_inputs()[0].name
    outputs = (session.run(None, {name: octet.preprocess(file, session)}) for file in images)
    return [octet.top_classes(scores[0], 1)[0] for scores in outputs]


def main(client: Client, arguments: argparse.Namespace) -> None:
    images = [file.absolute() for file in octet.find_images(arguments.images)]
    if not images:
        raise SystemExit(f"{arguments.images} holds no images")
    chunks = [images[start : start + CHUNK] for start in range(0, len(images), CHUNK)]

    # Merging is exact, so the result does not depend on how the work was shared out.
    model = client.scatter(arguments.model.read_bytes())
    parts = (part.result() for part in as_completed(client.map(calibrate, chunks, model=model)))
    statistics = next(parts)
    for part in parts:
        statistics.merge(part)
    octet.quantize(arguments.model, statistics, arguments.output)

    session = client.scatter(octet.InferenceSession(arguments.output, ONE_THREAD))
    results = client.gather(client.map(classify, chunks, session=session))
    labels = octet.load_labels(arguments.labels)
    for chunk, classes in zip(chunks, results, strict=True):
        for file, (index, probability) in zip(chunk, classes, strict=True):
            print(f"{file}\t{labels[index]}\t{probability:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Quantize and classify on a Dask cluster.")
    for positional in ("model", "images", "output"):
        parser.add_argument(positional, type=Path)
    parser.add_argument("--labels", type=Path, required=True)
    parser.add_argument("--scheduler", help="its address; by default, a local cluster is started")
    given = parser.parse_args()
    if given.scheduler:
        with Client(given.scheduler) as remote:
            main(remote, given)
    else:
        local = LocalCluster(n_workers=2, dashboard_address="127.0.0.1:0")
        with local, local.get_client() as connected:
            main(connected, given)
