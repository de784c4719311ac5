"""Reading a page of metrics."""

from prometheus_client.parser import text_string_to_metric_families


def samples(page):
    return [sample for family in text_string_to_metric_families(page) for sample in family.samples]


def total(page, name, **labels):
    """The sum of the series of `llmguard_NAME` that have these labels; None if there are none."""
    values = [
        sample.value
        for sample in samples(page)
        if sample.name == f"llmguard_{name}" and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None
