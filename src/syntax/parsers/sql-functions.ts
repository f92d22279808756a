/** PostgreSQL's own functions that change nothing, and read no file, setting or table that the text does not name. */
export const HARMLESS_FUNCTIONS: ReadonlySet<string> = new Set(
  [
    // Aggregates and window functions
    'any_value array_agg avg bit_and bit_or bit_xor bool_and bool_or corr count covar_pop covar_samp cume_dist',
    'dense_rank every first_value json_agg json_object_agg jsonb_agg jsonb_object_agg lag last_value lead max min',
    'mode nth_value ntile percent_rank percentile_cont percentile_disc range_agg range_intersect_agg rank regr_avgx',
    'regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy row_number stddev stddev_pop',
    'stddev_samp string_agg sum var_pop var_samp variance',
    // Numbers
    'abs acos asin atan atan2 cbrt ceil ceiling cos cot degrees div exp floor gcd lcm ln log log10 mod pi pow power',
    'radians random round scale sign sin sqrt tan trim_scale trunc width_bucket',
    // Text
    'ascii bit_length btrim char_length character_length chr concat concat_ws convert_from convert_to decode encode',
    'format initcap is_normalized left length like_escape lower lpad ltrim md5 normalize octet_length overlay',
    'position quote_ident quote_literal quote_nullable regexp_count regexp_instr regexp_like regexp_match',
    'regexp_matches regexp_replace regexp_split_to_array regexp_split_to_table regexp_substr repeat replace reverse',
    'right rpad rtrim sha224 sha256 sha384 sha512 similar_to_escape split_part starts_with string_to_array',
    'string_to_table strpos substr substring to_char to_hex to_number translate upper',
    // Dates and times
    'age clock_timestamp date date_add date_bin date_part date_subtract date_trunc extract isfinite justify_days',
    'justify_hours justify_interval make_date make_interval make_time make_timestamp make_timestamptz now overlaps',
    'statement_timestamp timezone to_date to_timestamp transaction_timestamp',
    // Arrays and ranges
    'array_append array_cat array_dims array_length array_lower array_ndims array_position array_positions',
    'array_prepend array_remove array_replace array_to_string array_upper cardinality daterange generate_series',
    'generate_subscripts int4range int8range isempty lower_inc lower_inf numrange tsrange tstzrange unnest',
    'upper_inc upper_inf',
    // JSON
    'array_to_json row_to_json to_json to_jsonb json_array_elements json_array_elements_text json_array_length',
    'json_build_array json_build_object json_each json_each_text json_extract_path json_extract_path_text',
    'json_object_keys json_strip_nulls json_to_record json_to_recordset json_typeof jsonb_array_elements',
    'jsonb_array_elements_text jsonb_array_length jsonb_build_array jsonb_build_object jsonb_each jsonb_each_text',
    'jsonb_extract_path jsonb_extract_path_text jsonb_object_keys jsonb_strip_nulls jsonb_to_record',
    'jsonb_to_recordset jsonb_typeof jsonb_insert jsonb_path_exists jsonb_path_match jsonb_path_query',
    'jsonb_path_query_array jsonb_path_query_first jsonb_pretty jsonb_set',
    // Text search
    'phraseto_tsquery plainto_tsquery setweight to_tsquery to_tsvector ts_headline ts_rank ts_rank_cd',
    'websearch_to_tsquery',
    // Others
    'current_database current_schema gen_random_uuid num_nonnulls num_nulls pg_size_pretty pg_typeof version',
  ].flatMap((line) => line.split(' ')),
)
