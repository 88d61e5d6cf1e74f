from ._json import MAX_DEPTH, Json, JsonObject, decode_json, encode_json, nests_too_deeply
