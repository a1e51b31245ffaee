"""A Claude lead over an OpenAI-compatible subagent that uses MCP tools, on both transports."""

import os
import sys
from pathlib import Path

from fleet import Agent
from fleet.tools.mcp import mcp_tools

near = mcp_tools([sys.executable, Path(__file__).with_name("notebook_server.py")], only=["add"], prefix="near_")
far = mcp_tools(os.environ["NOTEBOOK_URL"], only=["add"], prefix="far_")
adder = Agent("openai/small", name="adder", description="Adds", tools=[near, far])
lead = Agent("claude-haiku-5-5", name="lead", tools=[adder])
