/* The server's own lexer, as the witness of what is a literal. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/keywords.h"
#include "fmgr.h"
#include "parser/scanner.h"
#include "utils/array.h"
#include "utils/builtins.h"

PG_MODULE_MAGIC;

/* Each token as "number offset text". Only the grammar knows the numbers' names, and its header is private. */
PG_FUNCTION_INFO_V1(lexer_tokens);
Datum
lexer_tokens(PG_FUNCTION_ARGS)
{
	core_yy_extra_type extra;
	core_YYSTYPE value;
	YYLTYPE		offset;
	int			number;
	core_yyscan_t scanner = scanner_init(text_to_cstring(PG_GETARG_TEXT_PP(0)), &extra, &ScanKeywords, ScanKeywordTokens);
	ArrayBuildState *tokens = initArrayResult(TEXTOID, CurrentMemoryContext, false);

#if PG_VERSION_NUM < 190000
	extra.standard_conforming_strings = PG_GETARG_BOOL(1);
	extra.escape_string_warning = false;
#endif
	while ((number = core_yylex(&value, &offset, scanner)) != 0)
	{
		/* Flex puts a NUL after the token that it has just read. */
		char	   *token = psprintf("%d %d %s", number, offset, extra.scanbuf + offset);

		accumArrayResult(tokens, CStringGetTextDatum(token), false, TEXTOID, CurrentMemoryContext);
	}
	scanner_finish(scanner);
	PG_RETURN_DATUM(makeArrayResult(tokens, CurrentMemoryContext));
}
