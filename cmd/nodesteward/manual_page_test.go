package main

import (
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// manualPage is what can be checked of a Markdown page.
type manualPage struct {
	commands []pageCommand
	links    []string
	anchors  []string
}

type pageCommand struct {
	words []string
	// inline is set for a command in a sentence or a table, and not in a code block.
	inline bool
}

var (
	// shellToken matches a comment, a redirection, an operator that ends a command, or a word.
	shellToken  = regexp.MustCompile(`#.*|\d?[<>]+&? *[^\s|;&)]*|([|&;()\n])|((?:[^\s|&;()<>'"]|'[^']*'|"[^"]*")+)`)
	shellQuoted = regexp.MustCompile(`'([^']*)'|"([^"]*)"`)
	assignment  = regexp.MustCompile(`^[A-Z_]+=`)
	promptLine  = regexp.MustCompile(`(?m)^\$ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)
)

func readPage(files fs.FS, name string) (page manualPage, err error) {
	source, err := fs.ReadFile(files, name)
	if err != nil {
		return page, err
	}
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	err = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Heading:
			page.addAnchor(plainText(node, source))
		case *ast.Link:
			page.links = append(page.links, string(node.Destination))
		case *ast.Image:
			page.links = append(page.links, string(node.Destination))
		case *ast.CodeSpan:
			page.addCommands(plainText(node, source), true)
		case *ast.FencedCodeBlock:
			code := strings.ReplaceAll(string(node.Lines().Value(source)), "\\\n", "")
			switch string(node.Language(source)) {
			case "sh", "bash", "shell":
				page.addCommands(code, false)
			default:
				// Other blocks hold output, and their commands follow a prompt.
				for _, line := range promptLine.FindAllStringSubmatch(code, -1) {
					page.addCommands(line[1], false)
				}
			}
		}
		return ast.WalkContinue, nil
	})
	return page, err
}

func plainText(node ast.Node, source []byte) string {
	if leaf, ok := node.(*ast.Text); ok {
		return string(leaf.Value(source))
	}
	var all strings.Builder
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		all.WriteString(plainText(child, source))
	}
	return all.String()
}

// addAnchor names a heading as GitHub does, with a number if the name is taken.
func (p *manualPage) addAnchor(heading string) {
	base := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
	anchor := base
	for n := 1; slices.Contains(p.anchors, anchor); n++ {
		anchor = fmt.Sprint(base, "-", n)
	}
	p.anchors = append(p.anchors, anchor)
}

// addCommands splits a script into its simple commands, without the variables that are set before each.
func (p *manualPage) addCommands(script string, inline bool) {
	var words []string
	for _, token := range shellToken.FindAllStringSubmatch(script+"\n", -1) {
		switch operator, word := token[1], token[2]; {
		case operator != "" && len(words) > 0:
			p.commands, words = append(p.commands, pageCommand{words, inline}), nil
		case word != "" && (len(words) > 0 || !assignment.MatchString(word)):
			words = append(words, shellQuoted.ReplaceAllString(word, "$1$2"))
		}
	}
}
