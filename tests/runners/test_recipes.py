"""Each documented `test-command`, on a project of its language, with Debian's programs."""

import os
import re
from pathlib import Path

import pytest

from reflect_lsp.execution.proof_files import ProofOutcome
from tests.changes.samples import found, replace, write
from tests.execution.claims import guided, tried
from tests.support.programs import require

pytestmark = pytest.mark.real

PAGE = Path(__file__).parents[2] / "docs" / "running-other-languages.md"
RUBY = {
    "lib/price.rb": "def discount(sum)\n  sum >= 100 ? 10 : 0\nend\n",
    "test/price_test.rb": """
        require "minitest/autorun"
        require "price"

        class PriceTest < Minitest::Test
          def test_discount = assert_equal(10, discount(SUM))
        end
        """,
}
RUST = {
    "src/lib.rs": "pub fn discount(sum: u32) -> u32 {\n    if sum >= 100 { 10 } else { 0 }\n}\n",
    "tests/price_test.rs": "#[test]\nfn discounts() {\n    assert_eq!(shop::discount(SUM), 10);\n}\n",
    "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n',
}
PHP = {
    "src/price.php": "<?php\nfunction discount($sum) {\n    return $sum >= 100 ? 10 : 0;\n}\n",
    "tests/PriceTest.php": """
        <?php
        final class PriceTest extends PHPUnit\\Framework\\TestCase {
            public function testDiscount(): void { $this->assertSame(10, discount(SUM)); }
        }
        """,
    "phpunit.xml": '<phpunit bootstrap="src/price.php"><testsuites><testsuite name="all">'
    "<directory>tests</directory></testsuite></testsuites></phpunit>\n",
}
JAVA = {
    "src/main/java/Price.java": """
        class Price {
            static int discount(int sum) {
                return sum >= 100 ? 10 : 0;
            }
        }
        """,
    "src/test/java/PriceTest.java": """
        public class PriceTest {
            @org.junit.Test
            public void discounts() { org.junit.Assert.assertEquals(10, Price.discount(SUM)); }
        }
        """,
    "pom.xml": """
        <project>
          <modelVersion>4.0.0</modelVersion>
          <groupId>shop</groupId><artifactId>shop</artifactId><version>1</version>
          <properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target>
          </properties>
          <dependencies>
            <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
          </dependencies>
          <build><plugins>PLUGINS</plugins></build>
        </project>
        """,
    ".mvn/maven.config": "-Dmaven.repo.local=/usr/share/maven-repo\n",
}


def maven_plugins():
    """The versions that Debian ships, since Maven's defaults would have to be fetched."""
    folder = Path("/usr/share/maven-repo/org/apache/maven/plugins")
    names = ("maven-resources-plugin", "maven-compiler-plugin", "maven-surefire-plugin")
    versions = {name: min(os.listdir(folder / name)) for name in names}
    return "".join(
        f"<plugin><artifactId>{n}</artifactId><version>{v}</version></plugin>" for n, v in versions.items()
    )


@pytest.mark.parametrize(
    ("language", "program", "files", "folders"),
    [
        ("Ruby", "ruby", RUBY, []),
        ("Rust", "cargo", RUST, []),
        ("Java", "mvn", JAVA, ["maven", "java-*"]),
        ("PHP", "phpunit", PHP, ["php"]),
    ],
    ids=["Ruby", "Rust", "Java", "PHP"],
)
@pytest.mark.slow
def test_it_finds_a_regression_and_runs_a_models_test(project, language, program, files, folders):
    require(f"/usr/bin/{program}")
    command = re.search(rf"(?m)^\| {language}\b[^|]*\| `(.+?)` \|", PAGE.read_text())[1]
    paths = [str(path) for pattern in folders for path in Path("/etc").glob(pattern)]
    source, test, *_ = files
    write(project, {name: text.replace("SUM", "200") for name, text in files.items()})
    if language == "Java":
        replace(project, "pom.xml", "PLUGINS", maven_plugins())
    project.commit()

    replace(project, source, ">= 100", "> 100")
    guide = guided(project, source, test_command=command)
    proof = files[test].replace("SUM", "100").replace("PriceTest", "PriceProofTest")
    attempt = tried(project, source, "> 100", guide.path, proof, test_command=command, run_paths=paths)
    assert (attempt.outcome, attempt.finding.since) == (ProofOutcome.REPRODUCED, "change"), attempt.feedback

    replace(project, source, "> 100", "> 300")
    run = project.review(
        "--diff", "HEAD", "--run", "--test-command", command, *(f"--run-paths={p}" for p in paths)
    )
    assert (run.code, found(run)) == (1, [(source, "failing-test")])
