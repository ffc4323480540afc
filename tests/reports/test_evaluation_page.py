import csv
from html.parser import HTMLParser
from pathlib import Path

from tests.datasets import write_classes, write_dataset, write_image
from zoo.weights import load_weights, save_weights


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = [], [], []
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.text = "|".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name == "src"]

    def handle_data(self, text):
        self.texts += [text.strip()] if text.strip() else []


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_report_metrics_with_a_rare_class(cli, trained):
    write_classes("data", 50, ["red"])
    write_classes("data", 1, ["blue"])
    write_image("data/blue/mislabelled.png", "red")
    Path("data/red/broken.png").touch()
    assert cli("eval", trained, "--data", "data", "--report", "report", "--json").json["images"] == 52
    page = ParsedPage("report/index.html")
    assert "98.08%|95% interval 89.9% to 99.7%" in page.text
    assert "Mean recall|75.0%" in page.text
    assert "blue|2|100.0%|50.0%|66.7%|red|50|98.0%|100.0%|99.0%" in page.text
    assert "blue|red|blue|1|1|red|50" in page.text
    assert "blue/mislabelled.png" in page.text
    assert "broken.png" in page.text
    assert [source[:15] for source in page.sources] == ["data:image/jpeg"]
    incorrect_rows = [row for row in read_csv_rows("report/predictions.csv") if row["correct"] == "0"]
    assert [(row["path"], row["label"], row["predicted"]) for row in incorrect_rows] == [
        ("data/blue/mislabelled.png", "blue", "red")
    ]


def test_many_classes_show_confused_pairs_instead_of_matrix(cli):
    write_dataset("data", {f"class {index}": "red" for index in range(25)}, train=1, val=1)
    cli.train("data")
    cli("eval", "run", "--data", "data", "--report", "report")
    text = ParsedPage("report/index.html").text
    assert "Most confused pairs" in text
    assert "Confusion matrix" not in text
    assert "The other 5 classes" in text


def test_names_are_escaped_in_html_and_csv(cli, trained):
    names = ("=1+1", '<script>"x', "@猫")
    model, metadata = load_weights(trained)
    save_weights(Path("odd.safetensors"), model, metadata.model_copy(update={"classes": names}))
    write_classes("-data", 1, dict(zip(names, ("green", "red", "blue"), strict=True)))
    write_image('-data/=1+1/"><iframe>.png')
    cli("eval", "odd.safetensors", "--data=-data", "--report", "report")
    page = ParsedPage("report/index.html")
    assert not {"script", "iframe"} & set(page.tags)
    assert set(names) <= set(page.texts)
    cli("predict", "odd.safetensors", "--csv", "predicted.csv", "--", "-data")
    for rows in (read_csv_rows("report/predictions.csv"), read_csv_rows("predicted.csv")):
        assert {row["predicted"] for row in rows} == {"'=1+1", '<script>"x', "'@猫"}
        assert all(row["path"].startswith("'-data") for row in rows)


def test_only_previous_output_is_overwritten(cli, trained, color_dataset):
    for _ in range(2):
        cli("eval", trained, "--data", color_dataset, "--report", "report")
        cli("predict", trained, color_dataset / "val", "--csv", "out.csv")
    assert len(read_csv_rows("out.csv")) == 12
    for name in ("labels.csv", "index.html"):
        Path(name).write_text("mine")
    assert "labels.csv exists" in cli.error("predict", trained, color_dataset / "val", "--csv", "labels.csv")
    assert "index.html exists" in cli.error("eval", trained, "--data", color_dataset, "--report", ".")
    assert Path("labels.csv").read_text() == Path("index.html").read_text() == "mine"
