"""What a promotion tells of a version that works, and yet may not do what its author expects."""

from supervisor._worker import ToolInfo, not_enforced

# MCP clients allow a name 60 or 64 characters, with a prefix such as `mcp__supervisor__`.
_LONGEST_MCP_NAME = 60 - len("mcp__supervisor__")


def warnings_about(tools: list[ToolInfo]) -> list[str]:
    warnings = []
    for tool in tools:
        if (length := len(tool.name.replace(".", "__"))) > _LONGEST_MCP_NAME:
            warnings.append(
                f"Over MCP, {tool.name} has a name of {length} characters. Clients add a prefix, "
                f"and some then shorten or refuse one of over {_LONGEST_MCP_NAME}. Shorten it."
            )
        if ignored := not_enforced(tool.input_schema):
            warnings.append(f"In {tool.name}, these have no effect: {', '.join(ignored)}.")
    return warnings
