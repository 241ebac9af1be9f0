package encode

import (
	"math"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of opentelemetry/proto/common/v1/common.proto.
const (
	pairKey, pairValue = 1, 2
	listValues         = 1

	anyString, anyBool, anyInt, anyDouble, anyArray, anyMap, anyBytes = 1, 2, 3, 4, 5, 6, 7
)

// appendAttributes takes valid to say that all their text is known to be UTF-8.
func appendAttributes(b []byte, field byte, attrs []attribute.KeyValue, valid bool) []byte {
	const nested, short = byte(protowire.BytesType), 100
	for i := range attrs {
		key, text, kind := string(attrs[i].Key), attrs[i].Value.AsString(), attrs[i].Value.Type()
		if kind != attribute.STRING && kind != attribute.INT64 || len(key)+len(text) > short ||
			!valid && (!utf8.ValidString(key) || !utf8.ValidString(text)) {
			var start int
			b, start = open(b, field, 1)
			b = finish(appendValue(appendText(b, pairKey, key), pairValue, attrs[i].Value), start, 1)
			continue
		}
		// In the usual attribute, each length is one byte.
		pair, value := len(b), len(b)+4+len(key)
		b = append(append(append(b, field<<3|nested, 0, pairKey<<3|nested, byte(len(key))), key...), pairValue<<3|nested, 0)
		if kind == attribute.STRING {
			b = append(append(b, anyString<<3|nested, byte(len(text))), text...)
		} else {
			b = appendVarint(b, anyInt, uint64(attrs[i].Value.AsInt64()))
		}
		b[pair+1], b[value+1] = byte(len(b)-pair-2), byte(len(b)-value-2)
	}
	return b
}

func appendValue(b []byte, field byte, v attribute.Value) []byte {
	b, start := open(b, field, 1)
	switch v.Type() {
	case attribute.STRING:
		// The specification keeps a string that is not UTF-8 as bytes.
		if s := v.AsString(); utf8.ValidString(s) {
			b = appendString(b, anyString, s)
		} else {
			b = appendString(b, anyBytes, s)
		}
	case attribute.BOOL:
		b = appendVarint(b, anyBool, protowire.EncodeBool(v.AsBool()))
	case attribute.INT64:
		b = appendVarint(b, anyInt, uint64(v.AsInt64()))
	case attribute.FLOAT64:
		b = appendFixed64(b, anyDouble, math.Float64bits(v.AsFloat64()))
	case attribute.BYTESLICE:
		b = appendBytes(b, anyBytes, v.AsByteSlice())
	case attribute.STRINGSLICE:
		b = appendArray(b, v.AsStringSlice(), attribute.StringValue)
	case attribute.BOOLSLICE:
		b = appendArray(b, v.AsBoolSlice(), attribute.BoolValue)
	case attribute.INT64SLICE:
		b = appendArray(b, v.AsInt64Slice(), attribute.Int64Value)
	case attribute.FLOAT64SLICE:
		b = appendArray(b, v.AsFloat64Slice(), attribute.Float64Value)
	case attribute.SLICE:
		b = appendArray(b, v.AsSlice(), func(v attribute.Value) attribute.Value { return v })
	case attribute.MAP:
		var list int
		b, list = open(b, anyMap, 1)
		b = finish(appendAttributes(b, listValues, v.AsMap(), false), list, 1)
	case attribute.EMPTY:
	}
	return finish(b, start, 1)
}

func appendArray[T any](b []byte, items []T, value func(T) attribute.Value) []byte {
	b, start := open(b, anyArray, 1)
	for _, item := range items {
		b = appendValue(b, listValues, value(item))
	}
	return finish(b, start, 1)
}
