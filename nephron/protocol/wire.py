"""Reads and writes rows, columns and errors as protobuf messages."""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote, unquote

import numpy as np
from google.protobuf.internal.containers import MessageMap
from google.protobuf.message import DecodeError, Message
from google.protobuf.wrappers_pb2 import BytesValue

from nephron.contract.columns import Column, Columns, Floats, Indices, Labels, Table
from nephron.contract.refusals import Refusals
from nephron.engine.limits import MAX_PATIENTS, MAX_SAMPLES, check_limit
from nephron.engine.scorer import Batch, Scorer
from nephron.engine.version import Model
from nephron.errors import InvalidRequestError, NephronError, Refusal, error_for
from nephron.rows import Row
from nephron.v1 import gateway_pb2, simulation_pb2, values_pb2

M = TypeVar("M", bound=Message)
Questions: TypeAlias = gateway_pb2.ScoreBatchRequest | simulation_pb2.SimulateRequest
Answers: TypeAlias = gateway_pb2.ScoreBatchResponse | simulation_pb2.SimulateResponse

MEDIA_TYPE = "application/x-protobuf"


def parse(kind: type[M], data: bytes) -> M:
    """Decodes a message, or raises InvalidRequestError."""
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidRequestError("malformed", f"the message is not a {kind.__name__}") from None


def read_row(values: Mapping[str, values_pb2.Value]) -> Row:
    """Reads one patient's values. A flag becomes yes or no, and a value of no kind is missing."""
    row: Row = {}
    for name in values:
        value = values[name]
        match value.WhichOneof("kind"):
            case "number":
                row[name] = value.number, value.unit
            case "flag":
                row[name] = "yes" if value.flag else "no", ""
            case "series":
                row[name] = [read_row(sample.values) for sample in value.series.rows], ""
            case _:
                row[name] = value.text, value.unit
    return row


def write_row(row: Row, values: MessageMap[str, values_pb2.Value]) -> None:
    """Writes one patient's values into a message's map."""
    for name, (value, unit) in row.items():
        message = values[name]
        if isinstance(value, str):
            message.text = value
        elif isinstance(value, list):
            message.series.SetInParent()
            for sample in value:
                write_row(sample, message.series.rows.add().values)
        else:
            message.number = value
        if unit:
            message.unit = unit


def read_refusal(message: values_pb2.Refusal) -> Refusal:
    return Refusal(message.reason, message.field, message.message)


def write_refusal(refusal: Refusal) -> values_pb2.Refusal:
    return values_pb2.Refusal(reason=refusal.reason, field=refusal.field, message=refusal.message)


def write_error(error: NephronError) -> gateway_pb2.Error:
    """Writes an error as a message, for a stream or an HTTP body."""
    return gateway_pb2.Error(
        status=error.status, reason=error.reason, field=error.field, message=error.message
    )


def write_trailers(error: NephronError) -> tuple[tuple[str, str], ...]:
    """Writes an error's reason and field as the trailers of a failed gRPC call."""
    return ("nephron-reason", error.reason), ("nephron-field", quote(error.field))


def read_failure(call: Any) -> NephronError | None:
    """Reads the error in a failed gRPC call's trailers. None if it never reached Nephron."""
    trailers = dict(tuple(call.trailing_metadata() or ()))
    if "nephron-reason" not in trailers:
        return None
    reason, field = trailers["nephron-reason"], unquote(trailers.get("nephron-field", ""))
    return error_for(call.code().name, reason, call.details() or "", field)


def read_columns(messages: Mapping[str, values_pb2.Column]) -> tuple[dict[str, Column], int]:
    """Reads columns and their shared length. Raises InvalidRequestError if they are malformed."""
    columns = {name: _read_column(name, messages[name]) for name in sorted(messages)}
    size = max(map(len, columns.values()), default=0)
    for name, column in columns.items():
        parts = [p for p in (column.numbers, column.texts, column.table) if p is not None]
        lengths = {len(column), *map(len, parts), len(column.units or column)}
        if lengths != {size}:
            wrong = max(lengths - {size})
            raise _malformed(name, f"has {wrong} entries where {size} are expected")
        if column.table is not None and len(parts) > 1:
            raise _malformed(name, "holds both a table and single values")
        if column.numbers is not None and (texts := column.texts) is not None:
            written = texts.expand([bool(level) for level in texts.levels], bool)
            if not np.isnan(column.numbers[written]).all():
                raise _malformed(name, "has both a number and a text for one patient")
    return columns, size


def _read_column(name: str, message: values_pb2.Column) -> Column:
    column = Column(unit=message.unit)
    if message.numbers:
        column.numbers = np.asarray(message.numbers)
    column.texts = _read_texts(name, message.texts)
    column.units = _read_texts(name, message.units)
    if message.HasField("table"):
        lengths = np.asarray(message.table.lengths, np.intp)
        check_limit(int(lengths.sum()), MAX_SAMPLES, "samples of a series")
        samples, size = read_columns(message.table.columns)
        if samples and size != lengths.sum():
            raise _malformed(name, "has lengths that do not add up to its samples")
        column.table = Table(lengths, samples)
    return column


def _read_texts(name: str, message: values_pb2.Texts) -> Labels | None:
    check_limit(len(message.values), MAX_SAMPLES, "texts in a column")
    if not message.indices:
        return Labels.of(message.values[:]) if message.values else None
    codes = np.asarray(message.indices)
    if codes[codes.argmax()] >= len(message.values):
        raise _malformed(name, "has an index past the end of its values")
    return Labels(message.values[:], codes.astype(np.intp))


def _malformed(name: str, fault: str) -> InvalidRequestError:
    return InvalidRequestError("malformed", f"column {name[:60]!r} {fault}", name[:60])


def write_columns(columns: Columns, messages: MessageMap[str, values_pb2.Column]) -> None:
    """Writes columns into a message's map."""
    for name, column in columns.items():
        message = messages[name]
        message.unit = column.unit
        if column.numbers is not None:
            _fill_first_field(message, column.numbers, "<f8")
        for labels, texts in ((column.texts, message.texts), (column.units, message.units)):
            if labels:
                texts.values.extend(labels.levels)
                _fill_first_field(texts, labels.codes)
        if column.table is not None:
            _fill_first_field(message.table, column.table.lengths)
            write_columns(column.table.columns, message.table.columns)


def _fill_first_field(message: Message, values: Floats | Indices, dtype: str = "<u4") -> None:
    """Fills a message's packed field number 1 from the array's bytes, which are its wire form.

    That is far faster than extending the field, which makes a Python object of every element.
    """
    packed = values.astype(dtype, copy=False).tobytes()
    message.MergeFromString(BytesValue(value=packed).SerializeToString())


def read_batch(request: Questions, scorer: Scorer) -> tuple[Columns, int, Row]:
    """Reads a request's columns, their length and its options, and checks them as a whole."""
    columns, size = read_columns(request.inputs)
    check_limit(size, MAX_PATIENTS, "patients")
    scorer.shape.check_columns(columns)
    if size:
        scorer.shape.check_required(columns)
    return columns, size, scorer.read_options(read_row(request.options))


def batch_request(model: str, columns: Columns, options: Row) -> gateway_pb2.ScoreBatchRequest:
    """Builds the request that scores these columns."""
    request = gateway_pb2.ScoreBatchRequest(model=model)
    write_columns(columns, request.inputs)
    write_row(options, request.options)
    return request


def read_answers(response: Answers) -> Batch:
    """Reads a response's outputs and refusals."""
    columns, size = read_columns(response.outputs)
    refusals = Refusals(size)
    for group in response.refusals:
        refusals.add(np.asarray(group.rows), read_refusal(group.refusal))
    return Batch.without_refused(columns, refusals)


def batch_response(model: Model, answers: Batch) -> gateway_pb2.ScoreBatchResponse:
    """Builds the response that holds these answers, and names the version that gave them."""
    response = gateway_pb2.ScoreBatchResponse(**model.identity)
    write_answers(answers, response)
    return response


def write_answers(answers: Batch, response: Answers) -> None:
    """Writes outputs for every row, missing where refused, and the refused rows by cause."""
    write_columns(answers.spread(), response.outputs)
    for refusal, rows in answers.refusals.groups():
        _fill_first_field(response.refusals.add(refusal=write_refusal(refusal)), rows)
